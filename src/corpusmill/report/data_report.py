"""The data report of one run."""

from corpusmill.recipe.job import Job
from corpusmill.report import checks, tool_calls
from corpusmill.report.content import Table, visible
from corpusmill.report.rendering import as_html, as_markdown
from corpusmill.report.sections import all_sections, overview
from corpusmill.report.stats import DataStats
from corpusmill.store import Artifact


class DataReport:
    """Built from the artifacts of the transform, vocab and tokenizer steps; it reads no rows."""

    def __init__(
        self,
        job: Job,
        data: Artifact,
        vocab: Artifact | None = None,
        tokenizer: Artifact | None = None,
    ) -> None:
        self._stats = DataStats(job, data, vocab, tokenizer)

    def warnings(self) -> list[str]:
        return checks.warnings(self._stats)

    def bad_calls(self) -> list[str]:
        """Those of the warnings that name a call which does not fit its tool's schema."""
        found = (tool_calls.warnings(self._stats, corpus) for corpus in self._stats.corpora)
        return [visible(warning) for own in found for warning in own]

    def enforce(self) -> None:
        """Raise InputError if parallel files drift apart or `checks.max_dropped` is exceeded."""
        checks.enforce(self._stats)

    def overview(self) -> list[Table]:
        """The few tables that a terminal has room for."""
        return overview(self._stats)

    def markdown(self) -> str:
        return as_markdown(self._stats.recipe.name, self.warnings(), all_sections(self._stats))

    def html(self) -> str:
        """One page with plots, which needs no script and no other file."""
        return as_html(self._stats.recipe.name, self.warnings(), all_sections(self._stats))
