"""The data report of one run."""

from corpusmill.report import checks
from corpusmill.report.content import Table
from corpusmill.report.facts import Facts
from corpusmill.report.rendering import as_html, as_markdown
from corpusmill.report.sections import all_sections, overview
from corpusmill.steps.job import Job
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
        self._facts = Facts(job, data, vocab, tokenizer)

    def warnings(self) -> list[str]:
        return checks.warnings(self._facts)

    def enforce(self) -> None:
        """Raise InputError if a corpus lost more training rows than `checks.max_dropped` allows."""
        checks.enforce(self._facts)

    def overview(self) -> list[Table]:
        """The few tables that a terminal has room for."""
        return overview(self._facts)

    def markdown(self) -> str:
        return as_markdown(self._facts.recipe.name, self.warnings(), all_sections(self._facts))

    def html(self) -> str:
        """One page with plots, which needs no script and no other file."""
        return as_html(self._facts.recipe.name, self.warnings(), all_sections(self._facts))
