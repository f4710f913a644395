"""The data report of one run."""

from corpusmill.recipe.job import Job
from corpusmill.report import checks
from corpusmill.report.content import Table
from corpusmill.report.rendering import as_html, as_markdown
from corpusmill.report.sections import all_sections, overview
from corpusmill.report.statistics import Statistics
from corpusmill.store import Artifact


class DataReport:
    """Reads the artifacts of the transform, vocab and tokenizer steps, and no corpus."""

    def __init__(
        self,
        job: Job,
        data: Artifact,
        vocab: Artifact | None = None,
        tokenizer: Artifact | None = None,
    ) -> None:
        self._statistics = Statistics(job, data, vocab, tokenizer)

    def warnings(self) -> list[str]:
        return checks.warnings(self._statistics)

    def enforce(self) -> None:
        """Raise InputError if a corpus lost more training rows than `checks.max_dropped` allows."""
        checks.enforce(self._statistics)

    def overview(self) -> list[Table]:
        """The few tables that a terminal has room for."""
        return overview(self._statistics)

    def markdown(self) -> str:
        return as_markdown(
            self._statistics.recipe.name, self.warnings(), all_sections(self._statistics)
        )

    def html(self) -> str:
        """One page with plots, which needs no script and no other file."""
        return as_html(
            self._statistics.recipe.name, self.warnings(), all_sections(self._statistics)
        )
