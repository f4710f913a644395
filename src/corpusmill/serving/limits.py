"""How much work the server accepts. The command line reads the defaults, so this imports little."""

from typing import NamedTuple

BODIES_IN_QUEUE = 64


class Limits(NamedTuple):
    body_bytes: int = 1024 * 1024
    inputs: int = 1024
    """In one request."""
    queue: int = 4096
    """The inputs that may wait for the model."""
    batch: int = 32
    """The inputs that the model gets at once."""
    upload_seconds: int = 10
    """The time that a client has to send a whole request."""
    other_versions: int = 2
    """The versions of an embedding or chat model that clients can load beside the alias's."""

    @property
    def queue_bytes(self) -> int:
        """Bounds the memory of a queue that holds few but long inputs."""
        return BODIES_IN_QUEUE * self.body_bytes
