"""A registered version, as its tags describe it. `plan` reads this, so it imports no MLflow."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from corpusmill.utils.errors import InputError

DIGEST = "corpusmill.digest"
KEY = "corpusmill.key"
ORIGIN = "corpusmill.origin"
TASK = "corpusmill.task"
COPY_OF = "corpusmill.copy_of"
VERDICT = "verdict"


@dataclass(frozen=True)
class Version:
    number: int
    tags: dict[str, str] = field(compare=False)
    run_id: str = field(default="", compare=False)
    description: str = field(default="", compare=False)
    source: str = field(default="", compare=False)
    """The folder that MLflow serves it from."""

    @classmethod
    def of(cls, found: Any) -> Self:
        """Convert MLflow's `ModelVersion`."""
        description = found.description or ""
        return cls(int(found.version), dict(found.tags), found.run_id, description, found.source)

    @property
    def digest(self) -> str | None:
        """The digest of the export's files; None if corpusmill did not register the version."""
        return self.tags.get(DIGEST)

    @property
    def key(self) -> str:
        """The cache key of the finetune step that made it."""
        return self.tags.get(KEY, "")

    @property
    def verdict(self) -> str:
        """The last decision about it, in a few words that start with the outcome."""
        return self.tags.get(VERDICT, "")

    @property
    def original(self) -> int:
        """Its number, or that of the version that it is a repaired copy of."""
        return int(self.tags.get(COPY_OF, self.number))

    @property
    def task(self) -> str | None:
        """Older versions have it only in their model card, and a few have no card."""
        in_card = re.search(r"^    task: (\S+)$", self.description, re.MULTILINE)
        return self.tags.get(TASK) or (in_card[1] if in_card else None)


def foreign_version_error(name: str, number: int) -> InputError:
    return InputError(
        f"Version {number} of {name} was not registered by corpusmill. "
        "Use another `name` or `promote.alias`."
    )
