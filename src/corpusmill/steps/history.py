"""Which results each recipe has asked for lately, so that gc keeps them."""

import time
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from corpusmill.recipe import Recipe
from corpusmill.store import Key, Store
from corpusmill.utils.digests import digest_json

# Two, so that undoing a change costs nothing.
RESULTS_KEPT = 2


class Request(NamedTuple):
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
    """Before the work, so that the checkpoints of an interrupted step have an owner too."""
    store.backend.write_fields(request.record, **request._asdict())


def read_requests(store: Store) -> list[Request]:
    found = map(store.backend.read_fields, store.backend.records("history"))
    return [Request(*(fields[name] for name in Request._fields)) for fields in found if fields]


def recent(requests: Collection[Request], finished: Collection[str]) -> Iterator[Request]:
    """For each step of each recipe, its last results and all that was begun since."""
    for _, of_recipe in groupby(sorted(requests, reverse=True), lambda each: each.recipe):
        own = list(of_recipe)
        ingests = {f"ingest {corpus}" for corpus in max(own, key=lambda each: each.at).corpora}
        for step, of_step in groupby(own, lambda each: each.step):
            room = 0 if step.startswith("ingest ") and step not in ingests else RESULTS_KEPT
            for request in of_step:
                if room:
                    yield request
                    room -= request.artifact in finished
