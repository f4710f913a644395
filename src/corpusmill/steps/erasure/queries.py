"""The stored results of queries. They hold every selected column, and rows that no run ingested.

Deleting one costs nothing, because every run asks the database again.
"""

from collections.abc import Collection
from typing import NamedTuple

from corpusmill.corpora.sql.result import ROWS
from corpusmill.steps.erasure.hash_set import HashSet
from corpusmill.steps.erasure.survey import Survey
from corpusmill.steps.readings import hashes_of_file


class OutdatedQueries(NamedTuple):
    """The results that have a row which the recipe's queries no longer give."""

    artifacts: set[str]
    any_is_ours: bool
    """False if all are other recipes', and so no reason for an erasure."""


def outdated_queries(survey: Survey) -> OutdatedQueries:
    """Those of an unaffected recipe that reads another database are left out."""
    splits = (split for corpus in survey.job.parts.values() for split in corpus.values())
    current = {source.result.artifact for split in splits for source in split if source.result}
    others = {request.recipe for request in survey.requests} - {survey.name}
    unrelated = others - survey.affected_recipes() - survey.shared.recipes
    stored = {name for name in survey.manifests if name.startswith("query/")}

    found = (hashes_of_file(survey.store, name, ROWS) for name in current)
    present = HashSet(hashes[:, 0] for hashes in found if hashes is not None)
    outdated = set()
    for name in stored - current - _ingested_by(survey, unrelated):
        hashes = hashes_of_file(survey.store, name, ROWS)
        if hashes is None or len(present.missing(hashes[:, 0])):
            outdated.add(name)
    theirs = _ingested_by(survey, others) - _ingested_by(survey, [survey.name])
    return OutdatedQueries(outdated, bool(current and outdated - theirs))


def _ingested_by(survey: Survey, recipes: Collection[str]) -> set[str]:
    digests = {
        digest
        for request in survey.requests
        if request.recipe in recipes and request.artifact in survey.manifests
        for digest in survey.manifests[request.artifact].key.get("files", ())
    }
    return {
        name
        for name, manifest in survey.manifests.items()
        if name.startswith("query/") and manifest.key["inputs"]["rows"] in digests
    }
