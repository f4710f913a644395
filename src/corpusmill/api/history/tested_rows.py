"""Finds the test rows that a version was scored on, for as long as the store has them."""

import pyarrow as pa

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.labelled_rows import LabelledRows
from corpusmill.evaluation.locations import Location
from corpusmill.steps.evaluate import collections_of
from corpusmill.store import Artifact, Store
from corpusmill.tracking.version import Version
from corpusmill.tracking.version_run import data_digest, published_predictions
from corpusmill.utils.digests import digest_json


def tested_rows(version: Version, store: Store) -> LabelledRows | None:
    """None if they are gone."""
    digest = data_digest(version)
    artifact = _prepared_data(digest, store) if digest else None
    if artifact is None:
        return None
    data, tables = PreparedData(artifact), {}
    for corpus in data.corpora:
        if shards := data.shards("test", corpus):
            tables[corpus] = pa.concat_tables(read_shard(shard.path) for shard in shards)
    # The store knows a row's file only by its position in the recipe, and the run by its name.
    locations = {
        corpus: [Location(corpus, "test row", row + 1) for row in range(len(table))]
        for corpus, table in tables.items()
    }
    for row in published_predictions(version):
        if "file" in row:
            place = {name: row[name] for name in Location._fields if name in row}
            locations[row["corpus"]][row["row"]] = Location(**place)
    return LabelledRows(tables, locations, {}, collections_of(data))


def _prepared_data(digest: str, store: Store) -> Artifact | None:
    for item in store.backend.list_items():
        step, _, key = item.name.partition("/")
        is_wanted = (
            step == "transform" and item.manifest and digest_json(item.manifest.files) == digest
        )
        if is_wanted and (found := store.find_by_digest(step, key)):
            return found
    return None
