"""Keeps a model's vectors of a collection in the store, so that no document is encoded twice."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from corpusmill.data.prepared import Shard
from corpusmill.evaluation.searching import Encode, EncodedDocuments
from corpusmill.objectives.common.collection import Documents
from corpusmill.steps.base import Step
from corpusmill.store import Artifact, Key

_KIND = "document-vectors"


class StoredVectors:
    """The vectors of each shard are a sub-artifact, which serves the queries of every split.

    Shards are sorted by hash, so a few new documents change them all. A new shard therefore takes
    the vectors that it can from the shards that this model encoded last.
    """

    def __init__(
        self, step: Step, model: Key, shards: Sequence[Shard], equal_models: Sequence[Key] = ()
    ) -> None:
        """`model` holds all that can change a vector, except for the document.

        `equal_models` give the same vectors, and may take them from here.
        """
        self._step, self._store = step, step.job.store
        self._model = replace(model, step=_KIND)
        self._noted_for = [replace(each, step=_KIND).digest for each in (model, *equal_models)]
        self._shards = {shard.path: shard for shard in shards}
        self._earlier: dict[str, list[Artifact]] = {}

    def __call__(self, path: Path, encode: Encode) -> EncodedDocuments:
        shard = self._shards[path]
        key = self._key(shard)
        self._step.keep_if_interrupted([key])
        stored = self._step.cached_shard(key, lambda to: self._encoded(shard, encode).write(to))
        of_corpus = [each for each in self._shards.values() if each.corpus == shard.corpus]
        if shard == of_corpus[-1]:
            digests = [self._key(each).digest for each in of_corpus]
            for model in self._noted_for:
                self._store.write_note(_KIND, model, shard.corpus, value=digests)
        return EncodedDocuments.read(stored.folder)

    def _key(self, shard: Shard) -> Key:
        settings = {**self._model.settings, "corpus": shard.corpus}
        inputs = {**self._model.inputs, "the documents": shard.digest}
        return replace(self._model, settings=settings, inputs=inputs)

    def _encoded(self, shard: Shard, encode: Encode) -> EncodedDocuments:
        documents, parts = Documents.read(shard.path), []
        is_new = np.ones(len(documents.hashes), bool)
        for artifact in self._last_encoded(shard.corpus):
            earlier = EncodedDocuments.read(artifact.folder)
            parts.append(earlier.select(np.isin(earlier.hashes, documents.hashes)))
            is_new &= ~np.isin(documents.hashes, parts[-1].hashes)
        if is_new.any():
            parts.append(
                encode(Documents(documents.texts.filter(is_new), documents.hashes[is_new]))
            )
        joined = EncodedDocuments(*map(np.concatenate, zip(*parts, strict=True)))
        return joined.select(np.argsort(joined.hashes))

    def _last_encoded(self, corpus: str) -> list[Artifact]:
        if corpus not in self._earlier:
            noted = self._store.read_note(_KIND, self._model.digest, corpus)
            digests = noted if noted and not self._step.forced else []
            found = (self._store.find_by_digest(_KIND, digest) for digest in digests)
            self._earlier[corpus] = [artifact for artifact in found if artifact]
        return self._earlier[corpus]
