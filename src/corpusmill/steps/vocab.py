"""The vocab step: counts the training words once, for the vocabulary and the tokenizer."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill import progress
from corpusmill.digests import digest_file
from corpusmill.errors import InputError, suggest
from corpusmill.parallel import map_shards
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.prepared import PreparedData, Shard
from corpusmill.store import Artifact, Key, write_json
from corpusmill.vocab import Vocab
from corpusmill.vocab.counting import add_counts, count_words, select_words, without, write_counts
from corpusmill.vocab.words import SIDES, WORDED_ROLES

COUNTS_FILE = "counts.parquet"
_REPORT = "report.json"
_LAYOUT = "vocab.json"
VOCAB_FILES = (_LAYOUT, "shared.vocab", "source.vocab", "target.vocab")
"""What `load_vocab` reads. A side without words has no file."""


class VocabStep(Step):
    kind = "vocab"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("transform",)

    def key(self, inputs: Inputs) -> Key:
        data = PreparedData(inputs["transform"])
        settings = self.recipe.vocab
        return Key(
            self.kind,
            version=1,
            settings={
                "vocab": settings.model_dump(mode="json", exclude={"file"}),
                "corpora": data.corpora,
                "specials": {side: data.specials(side) for side in SIDES},
            },
            inputs={"the training data": data.artifact.digest("train")},
            files=[(str(path), digest_file(path)) for path in settings.files().values()],
        )

    def build(self, folder: Path, inputs: Inputs) -> None:
        data = PreparedData(inputs["transform"])
        counts = pa.concat_tables(self._count(data))
        pq.write_table(counts, folder / COUNTS_FILE)

        totals = {side: add_counts([counts.filter(pc.field("side") == side)]) for side in SIDES}
        totals = {side: total for side, total in totals.items() if total.num_rows}
        totals["shared"] = add_counts(totals.values())
        specials, report = {}, {}
        for name, total in totals.items():
            declared = data.specials(name if name in SIDES else None)
            specials[name] = tuple(dict.fromkeys([*self.recipe.vocab.specials, *declared]))
            words = self._words(total, declared)
            write_counts(words, folder / f"{name}.vocab")
            report[name] = {
                "words": pc.sum(total["count"], min_count=0).as_py(),
                "distinct_words": total.num_rows,
                "vocabulary": words.num_rows + len(specials[name]),
            }
        write_json(folder / _REPORT, report)
        layout = self.recipe.vocab.model_dump(include={"shared", "special_first"})
        write_json(folder / _LAYOUT, {"format": 1, **layout, "specials": specials})

    def _words(self, counts: pa.Table, declared: list[str]) -> pa.Table:
        """Kept in Arrow: as a `Vocab`, millions of words would take gigabytes."""
        settings = self.recipe.vocab
        if settings.file is None:
            return select_words(counts, settings)
        listed = Vocab.from_file(settings.file, size=settings.top_k).as_counts()
        return without(listed, [*settings.specials, *declared])

    def _count(self, data: PreparedData) -> Iterator[pa.Table]:
        shards = data.shards("train")
        counted: dict[str, list[Path]] = {corpus: [] for corpus in data.corpora}
        with progress.track("Counting words", len(shards)) as update:
            for number, found in enumerate(map_shards(self._count_shard, shards)):
                counted[shards[number].corpus].append(found.folder)
                update(number + 1, "")
        for corpus, folders in counted.items():
            for side in SIDES:
                parts = (pq.ParquetFile(folder / f"{side}.parquet").read() for folder in folders)
                total = without(add_counts(parts), data.specials())
                total = total.add_column(0, "side", pa.repeat(side, total.num_rows))
                yield total.add_column(0, "corpus", pa.repeat(corpus, total.num_rows))

    def _count_shard(self, shard: Shard) -> Artifact:
        chosen = self.recipe.vocab.columns

        def build(folder: Path) -> None:
            file = pq.ParquetFile(shard.path)
            present = file.schema_arrow.names
            worded = [role for side in SIDES for role in WORDED_ROLES[side] if role in present]
            if unknown := [name for name in chosen if name not in worded]:
                raise InputError(
                    f"vocab.columns: the corpus '{shard.corpus}' has no text under "
                    f"'{unknown[0]}'. {suggest(unknown[0], worded)}"
                )
            for side in SIDES:
                roles = [role for role in chosen or worded if role in WORDED_ROLES[side]]
                counts = count_words(file.read(roles, use_threads=False), roles)
                pq.write_table(counts, folder / f"{side}.parquet", use_dictionary=False)

        key = Key("count", 1, {"columns": chosen}, inputs={"the shard": shard.digest})
        return self.cached(key, build)


def load_vocab(artifact: Artifact) -> Vocab:
    """The vocabulary of both sides. Unless `vocab.shared` is set, it has each side's own too."""
    layout = artifact.read_json(_LAYOUT)

    def load(name: str) -> Vocab:
        return Vocab.from_file(
            artifact.folder / f"{name}.vocab",
            specials=layout["specials"][name],
            special_first=layout["special_first"],
        )

    vocab = load("shared")
    if not layout["shared"]:
        vocab.sides = {side: load(side) for side in SIDES if side in layout["specials"]}
    return vocab
