"""Running a recipe as a Prefect flow."""

from corpusmill.flows.embedded import prefect_server
from corpusmill.flows.running import train

__all__ = ["prefect_server", "train"]
