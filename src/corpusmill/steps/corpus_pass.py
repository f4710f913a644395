"""The step that runs a corpus pass, chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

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
from corpusmill.preprocessing.passes import PASSES
from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.ingest import ingested_shards
from corpusmill.store import Key
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress

PASS_MODEL = "the model that it runs"
"""The label of a pass's model in its keys."""
_CHUNK = "columns.parquet"


def pass_steps(job: Job) -> list["PassStep"]:
    """The steps between ingest and transform, in order."""
    steps: list[PassStep] = []
    for pass_type in PASSES:
        for corpus in pass_type.corpora(job):
            earlier = [step.name for step in steps if step.corpus == corpus]
            steps.append(PassStep(job, pass_type(job, corpus), earlier))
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
                    for result in self._results(self._read(shard), state):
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

    def _results(self, rows: pa.Table, state: Callable[[], Any]) -> Iterator[pa.Table]:
        """The new columns for each chunk of a shard's rows."""

        def build(chunk: pa.Table, folder: Path) -> None:
            write_shard(self.corpus_pass.apply(chunk, state()), folder / _CHUNK)

        size = self.corpus_pass.chunk_rows
        chunks = [rows.slice(start, size) for start in range(0, len(rows), size)]
        keys = [self._key(f"{self.kind}-chunk", {"rows": digest_rows(each)}) for each in chunks]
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
