"""A registered version, as its tags describe it. `plan` reads this, so it imports no MLflow."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from corpusmill.utils.errors import InputError, suggest

DIGEST = "corpusmill.digest"
KEY = "corpusmill.key"
ORIGIN = "corpusmill.origin"
TASK = "corpusmill.task"
COPY_OF = "corpusmill.copy_of"
ERASED = "corpusmill.erased"
FORMATS = "corpusmill.formats"
FORMAT_SCORES = "corpusmill.format_scores"
VERDICT = "verdict"
RECORD_TAG = "corpusmill.alias."
"""With an alias's name after it, the tag of the registered model that holds its `AliasRecord`."""
NUMBERED = re.compile(r"[vV]?([0-9]{1,9})")
"""A version in the place of an alias, as in NAME@3 and NAME@v3."""


class FormatScore(TypedDict):
    """A format's score in the deciding metric, and the torch model's on the same test rows."""

    metric: str
    score: float | None
    torch_score: float | None


@dataclass(frozen=True)
class Version:
    number: int
    tags: dict[str, str] = field(compare=False)
    run_id: str = field(default="", compare=False)
    description: str = field(default="", compare=False)
    source: str = field(default="", compare=False)
    """The folder that MLflow serves it from."""
    created: int = field(default=0, compare=False)
    """When it was registered, in milliseconds since 1970."""

    @classmethod
    def of(cls, found: Any) -> Self:
        """Convert MLflow's `ModelVersion`."""
        return cls(
            int(found.version),
            dict(found.tags),
            found.run_id,
            found.description or "",
            found.source,
            found.creation_timestamp,
        )

    @property
    def digest(self) -> str | None:
        """The digest of the export's files; None if corpusmill did not register the version."""
        return self.tags.get(DIGEST)

    @property
    def key(self) -> str:
        """The cache key of the finetune step that made it."""
        return self.tags.get(KEY, "")

    @property
    def formats(self) -> dict[str, str]:
        """The digest of each converted export that shipped with it, by format."""
        return dict(json.loads(self.tags.get(FORMATS, "{}")))

    @property
    def format_scores(self) -> dict[str, FormatScore]:
        """By format. The tag has them by digest, so no score is taken for that of other files."""
        scores = json.loads(self.tags.get(FORMAT_SCORES, "{}"))
        return {name: scores[digest] for name, digest in self.formats.items() if digest in scores}

    @property
    def runtimes(self) -> list[str]:
        """Those that can run it."""
        return ["torch", *self.formats]

    @property
    def verdict(self) -> str:
        """The last decision about it, in a few words that start with the outcome."""
        return self.tags.get(VERDICT, "")

    @property
    def erased(self) -> str | None:
        """The date on which `corpusmill forget` removed its files."""
        return self.tags.get(ERASED)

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


def erased_version_error(name: str, version: Version) -> InputError:
    return InputError(
        f"Version {version.number} of {name} was erased by `corpusmill forget` on "
        f"{version.erased}, and only its scores are left. `corpusmill versions {name}` lists the "
        "others."
    )


def unregistered_error(name: str, registered: Collection[str] = ()) -> InputError:
    hint = suggest(name, registered) if registered else "`corpusmill run` registers one."
    return InputError(f"No model named '{name}' is registered. {hint}")
