"""What an erasure removes. The plan holds no text, and is stored until all of it is done."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, Field

from corpusmill.report.content import counted
from corpusmill.steps.erasure.queries import outdated_queries
from corpusmill.steps.erasure.source import read_must_pass
from corpusmill.steps.erasure.stored import item_path, items_to_remove
from corpusmill.steps.erasure.survey import Survey
from corpusmill.store import Store
from corpusmill.tracking.erasure import is_all_in_sqlite
from corpusmill.utils.digests import digest_json
from corpusmill.utils.environment import home


class Plan(BaseModel):
    recipe: str
    date: str = Field(default_factory=lambda: datetime.now(UTC).date().isoformat())
    rows: int = 0
    rows_read: int = 0
    """All distinct rows that the recipe's runs are known to have read."""
    rows_by_corpus: dict[str, int] = {}
    recipes: set[str] = set()
    """Those that lose anything."""
    versions: set[tuple[str, int]] = set()
    stored: set[str] = set()
    """Artifacts, checkpoints and staging folders, by their path in the store."""
    runs: dict[str, bool] = {}
    """For each MLflow run, whether somebody has deleted it."""
    flow_runs: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self.versions or self.stored or self.runs or self.flow_runs)

    @classmethod
    def unfinished(cls, store: Store, recipe: str) -> Self | None:
        """The plan of an erasure that was stopped."""
        fields = store.backend.read_fields(_record(recipe))
        return cls.model_validate(fields) if fields else None

    def save(self, store: Store) -> None:
        store.backend.write_fields(_record(self.recipe), **self.model_dump(mode="json"))

    def finish(self, store: Store) -> None:
        store.backend.remove(_record(self.recipe))


def _record(recipe: str) -> str:
    return f"erasures/{digest_json(recipe)[:32]}.json"


def make_plan(survey: Survey) -> Plan:
    """What the survey has found, and what an erasure that was stopped has yet to remove."""
    stopped = Plan.unfinished(survey.store, survey.name)
    plan = stopped or Plan(recipe=survey.name)
    if survey.erased.total > plan.rows:
        plan.rows, plan.rows_by_corpus = survey.erased.total, survey.erased.by_corpus
    plan.rows_read = max(plan.rows_read, survey.erased.read)
    plan.recipes |= {survey.name, *survey.affected_recipes()}
    plan.versions |= {
        (each.name, each.version.number)
        for model in survey.affected_models
        for each in model.versions
    }
    plan.runs = {run.id: run.deleted for run in survey.affected_runs} | plan.runs
    # An ingest step that did not finish has left shards with rows that no reading lists.
    unfinished_ingest = any(
        request.recipe == survey.name
        and request.artifact.startswith("ingest/")
        and request.artifact not in survey.manifests
        for request in survey.requests
    )
    queries = outdated_queries(survey)
    if stopped or unfinished_ingest or queries.any_is_ours or not plan.is_empty:
        plan.stored &= set(map(item_path, survey.items))
        plan.stored |= set(map(item_path, items_to_remove(survey, queries.artifacts)))
    return plan


def warnings_of(survey: Survey) -> Iterator[str]:
    """About the sources from which a run may bring an erased row back."""
    if count := int(survey.erased.among(read_must_pass(survey.job)).sum()):
        yield (
            f"The file of promote.must_pass still has {counted(count, 'such row')}. Delete there "
            "too, or the next run stores the text again."
        )
    for recipe, inputs in sorted(survey.other_sources.items()):
        yield (
            f"The recipe {recipe} still has {counted(len(inputs), 'such row')}, from another "
            "query or other files. See that its source has lost them too, and run "
            "`corpusmill forget` on that recipe."
        )
    if survey.erased.total:
        for recipe in sorted(survey.shared.recipes - survey.other_sources.keys()):
            yield (
                f"The recipe {recipe} reads the same files or database. If it reads other columns "
                "or rows, run `corpusmill forget` on that recipe too."
            )


def out_of_reach(store: Store) -> Iterator[str]:
    """The places that may still hold an erased row afterwards."""
    yield "backups, and models or rows that were copied out, as by `export` or `run --output`"
    yield "a server's own copy of a version, if `serve` runs with another store"
    if store.backend.cache:
        yield f"older object versions in {store.backend.location}, if the bucket keeps them"
    if store.backend.cache or not store.root.is_relative_to(home()):
        yield "CORPUSMILL_HOME on other machines that use this store: its cache, reports and logs"
    if not is_all_in_sqlite():
        yield "dead rows and logs of MLflow's database, until it is vacuumed (VACUUM FULL)"
