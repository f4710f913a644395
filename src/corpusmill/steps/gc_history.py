"""A record in the store of the artifacts that each recipe used lately, so that gc keeps them."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from corpusmill.preprocessing.passes import PASSES
from corpusmill.recipe import Recipe
from corpusmill.store import Key, Store
from corpusmill.utils.digests import digest_json

# Two, so that undoing a change costs nothing.
RESULTS_KEPT = 2
_STEPS_OF_A_CORPUS = ("ingest", *(each.kind for each in PASSES))


class Request(NamedTuple):
    """One use of an artifact by a step. `shares` are the names of its sub-artifacts."""

    recipe: str
    step: str
    at: float
    artifact: str
    corpora: list[str]
    shares: list[str]

    @classmethod
    def of(cls, recipe: Recipe, step: str, key: Key) -> "Request":
        return cls(recipe.name, step, time.time(), key.name, list(recipe.data), [])

    @property
    def record(self) -> str:
        return f"history/{digest_json([self.recipe, self.step, self.artifact])[:32]}.json"


def record(store: Store, request: Request) -> None:
    """Called before the step runs, so that gc also keeps an interrupted step's checkpoints."""
    store.backend.write_fields(request.record, **request._asdict())


def read_requests(store: Store) -> list[Request]:
    found = map(store.backend.read_fields, store.backend.records("history"))
    return [Request(*(fields[name] for name in Request._fields)) for fields in found if fields]


def recent(requests: Collection[Request], finished: Collection[str]) -> Iterator[Request]:
    """For each step of each recipe, its last results and all that was begun since."""
    corpora = {each.recipe: each.corpora for each in sorted(requests, key=lambda each: each.at)}
    kept = Counter[tuple[str, str]]()
    for request in sorted(requests, reverse=True):  # Within a step, the newest comes first.
        recipe, step = request.recipe, request.step
        kind, _, corpus = step.partition(" ")
        corpus_is_gone = kind in _STEPS_OF_A_CORPUS and corpus not in corpora[recipe]
        if kept[recipe, step] < RESULTS_KEPT and not corpus_is_gone:
            yield request
            if request.artifact in finished:
                kept[recipe, step] += 1
