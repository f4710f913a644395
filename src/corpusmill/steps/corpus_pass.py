"""The step that runs a corpus pass, chunk by chunk."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.corpora.converting.values import STRINGS
from corpusmill.data.prepared import COLLECTION
from corpusmill.data.shards import (
    RawShard,
    count_rows,
    digest_rows,
    read_joined,
    read_shard,
    roles_only,
    write_shard,
)
from corpusmill.models import own_code
from corpusmill.models.memory import free_unused_memory
from corpusmill.preprocessing.collection import documents_of
from corpusmill.preprocessing.holdout import split_hashes, splits_of
from corpusmill.preprocessing.mined_negatives import MINED
from corpusmill.preprocessing.passes import PASSES
from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.preprocessing.passes.mining import MiningPass
from corpusmill.preprocessing.passes.mining_sources import MiningSources
from corpusmill.preprocessing.shard_cache import ShardCache
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.ingest import ingested_shards
from corpusmill.store import Artifact, Key
from corpusmill.store.store import Build
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_file

PASS_MODEL = "the model that it runs"
"""The label of a pass's model in its keys."""
_CHUNK = "columns.parquet"


def pass_steps(job: Job) -> list["PassStep"]:
    """The steps between ingest and transform, in order."""
    steps: list[PassStep] = []
    for pass_type in PASSES:
        for corpus in pass_type.corpora(job):
            earlier = [step.name for step in steps if step.corpus == corpus]
            step_type = MiningStep if pass_type is MiningPass else PassStep
            steps.append(step_type(job, pass_type(job, corpus), earlier))
    return steps


class PassStep(Step):
    """For each training shard, it stores a file of the same name with the pass's new columns."""

    def __init__(self, job: Job, corpus_pass: CorpusPass[Any], earlier: Sequence[str]) -> None:
        """`earlier` names the steps whose columns this pass sees."""
        super().__init__(job)
        self.corpus_pass = corpus_pass
        self.kind, self.corpus = corpus_pass.kind, corpus_pass.corpus
        self.needs = (f"ingest {self.corpus}", *earlier)
        self._earlier = earlier
        self._redaction = Pipe(self.recipe.pipe(self.corpus).redactions, self.corpus)

    @property
    def name(self) -> str:
        return f"{self.kind} {self.corpus}"

    def key(self, inputs: Inputs) -> Key:
        digests = {f"the rows of {self.corpus}": inputs[f"ingest {self.corpus}"].digest("train")}
        digests |= {f"the result of {name}": inputs[name].digest() for name in self._earlier}
        return self._key(self.kind, digests)

    def build(self, folder: Path, inputs: Inputs) -> None:
        earlier = [inputs[name] for name in self._earlier]
        ingested = ingested_shards(self.corpus, inputs[f"ingest {self.corpus}"], earlier)
        shards = [shard for shard in ingested if shard.origin[0] == "train"]
        state = cache(lambda: self.corpus_pass.prepare(map(self._read, shards)))
        total, done = sum(count_rows(shard.path) for shard in shards), 0
        try:
            with (
                own_code.consent_of(self.recipe.model),
                progress.track(f"{self.kind.capitalize()}: {self.corpus}", total) as show,
            ):
                for shard in shards:
                    results = []
                    for result in self._results_of_shard(shard, state):
                        results.append(result)
                        done += len(result)
                        show(done, "rows")
                    write_shard(pa.concat_tables(results), folder / shard.name)
        finally:
            if state.cache_info().currsize:
                state.cache_clear()
                free_unused_memory()

    def _read(self, shard: RawShard) -> pa.Table:
        rows = self._redaction.redact(roles_only(read_joined(shard.paths)))
        return self.corpus_pass.reads(rows)

    def _results_of_shard(self, shard: RawShard, state: Callable[[], Any]) -> Iterator[pa.Table]:
        return self._results(self._read(shard), state, {})

    def _results(
        self, rows: pa.Table, state: Callable[[], Any], of_state: dict[str, str]
    ) -> Iterator[pa.Table]:
        """The new columns for each chunk. `of_state` are the digests that the state depends on."""

        def build(chunk: pa.Table, folder: Path) -> None:
            write_shard(self.corpus_pass.apply(chunk, state()), folder / _CHUNK)

        size = self.corpus_pass.chunk_rows
        chunks = [rows.slice(start, size) for start in range(0, len(rows), size)]
        digests = [{"rows": digest_rows(each), **of_state} for each in chunks]
        keys = [self._key(f"{self.kind}-chunk", each) for each in digests]
        self.keep_if_interrupted(keys)
        for key, chunk in zip(keys, chunks, strict=True):
            yield read_shard(self.cached_shard(key, partial(build, chunk)).fetch(_CHUNK))

    def _key(self, kind: str, digests: dict[str, str]) -> Key:
        corpus_pass = self.corpus_pass
        settings = {**corpus_pass.settings(), "transforms": self._redaction.fingerprint("fixed")}
        if model := corpus_pass.model():
            digests = {**digests, PASS_MODEL: model.digest}
            settings["the model's card"] = model.card_digest
        libraries = ["pyarrow", *corpus_pass.libraries]
        return Key(kind, corpus_pass.version, settings, digests, libraries=libraries)


class MiningStep(PassStep):
    """Mines for the rows that stay in train, and from nothing that is held out.

    A held-out row's positive would otherwise reach training only as a negative. That would bias
    the test against it, and editing the row would retrain the model.
    """

    corpus_pass: MiningPass

    def __init__(self, job: Job, corpus_pass: CorpusPass[Any], earlier: Sequence[str]) -> None:
        super().__init__(job, corpus_pass, earlier=())
        # Every corpus has a say in the hold-out, and may know positives of this one's queries.
        self._corpora = [name for name, corpus in self.recipe.data.items() if corpus.train]
        self.needs = tuple(f"ingest {name}" for name in self._corpora)
        self._own_documents = f"{COLLECTION}/train"

    def key(self, inputs: Inputs) -> Key:
        recipe = self.recipe
        digests = {f"the rows of {c}": inputs[f"ingest {c}"].digest("train") for c in self._corpora}
        documents = inputs[f"ingest {self.corpus}"].digest(self._own_documents)
        key = self._key(self.kind, {**digests, f"the documents of {self.corpus}": documents})
        holdout = {
            "corpus": self.corpus,
            "holdout": recipe.holdout and recipe.holdout.model_dump(exclude_none=True),
            "held-out splits": {c: list(recipe.held_out_fractions(c)) for c in self._corpora},
        }
        return replace(key, settings={**key.settings, **holdout})

    def build(self, folder: Path, inputs: Inputs) -> None:
        raw = [s for name in self._corpora for s in ingested_shards(name, inputs[f"ingest {name}"])]
        raw = [shard for shard in raw if shard.origin[0] == "train"]
        shard_cache = ShardCache(self.recipe, self.cached_shard)
        self._held_out = shard_cache.choose_held_out(raw, self.job.parts, folder.parent)
        documents, pairs = self._documents(raw, inputs), map(self._training_rows, raw)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            self.corpus_pass.sources = MiningSources(documents, pairs, Path(scratch), self._vectors)
            super().build(folder, inputs)

    def _documents(self, raw: Sequence[RawShard], inputs: Inputs) -> Iterator[pa.Array]:
        ingested = inputs[f"ingest {self.corpus}"]
        for name in ingested.under(self._own_documents):
            yield documents_of(self._redaction.redact(roles_only(read_shard(ingested.fetch(name)))))
        for shard in raw:
            if shard.corpus == self.corpus:
                yield documents_of(self._training_rows(shard))

    def _stays(self, shard: RawShard) -> np.ndarray:
        """A mask of the shard's rows that are not held out."""
        hashes = split_hashes(read_shard(shard.path), self.recipe.objective)
        held_out = self._held_out.get(shard.corpus)
        return splits_of(hashes, held_out) == "train" if held_out else np.ones(len(hashes), bool)

    def _training_rows(self, shard: RawShard) -> pa.Table:
        return self._read(shard).filter(self._stays(shard))

    def _results_of_shard(self, shard: RawShard, state: Callable[[], Any]) -> Iterator[pa.Table]:
        sources, stays = self.corpus_pass.sources, self._stays(shard)
        rows = sources.with_known_positives(self._read(shard).filter(stays))
        chunks = self._results(rows, state, {"the documents": sources.digest})
        mined = pa.chunked_array([c for each in chunks for c in each[MINED].chunks], STRINGS)
        yield pa.table({MINED: mined.take(pa.array(stays.cumsum() - 1, mask=~stays))})

    def _vectors(self, documents: Path, build: Build) -> Artifact:
        key = self._key(f"{self.kind}-vectors", {"rows": digest_file(documents)})
        key = replace(key, settings=self.corpus_pass.search_settings())
        self.keep_if_interrupted([key])
        return self.cached_shard(key, build)
