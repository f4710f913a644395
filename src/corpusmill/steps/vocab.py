"""The vocab step: counts the training words once, for the vocabulary and the tokenizer."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.data.prepared import PreparedData, Shard
from corpusmill.data.shards import read_shard
from corpusmill.executors.parallel import map_shards, run_locally_or_on_ray
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.word_sums import WordSum, WordSums
from corpusmill.store import Artifact, Key, write_json
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError, suggest
from corpusmill.vocab import Vocab
from corpusmill.vocab.counting import COUNTS, count_tokens, select_words, without, write_counts
from corpusmill.vocab.stored import LAYOUT
from corpusmill.vocab.words import ROLES_WITH_WORDS, SIDES, Words, plain_text

COUNTS_FILE = "counts.parquet"
SPACES_FILE = "spaces.json"
"""For each side, the white space that splitting into words leaves out of the counts."""
_LABELS = ["corpus", "side"]
_BY_CORPUS = pa.schema([*(pa.field(label, pa.string()) for label in _LABELS), *COUNTS])
_REPORT = "report.json"


class VocabStep(Step):
    kind = "vocab"
    needs = ("transform",)

    def key(self, inputs: Inputs) -> Key:
        data = PreparedData(inputs["transform"])
        settings = self.recipe.vocab
        return Key(
            self.kind,
            version=4,
            settings={
                "vocab": settings.model_dump(mode="json", exclude={"file"}),
                "corpora": data.corpora,
                "specials": {side: data.specials(side) for side in SIDES},
            },
            inputs={"the training data": data.artifact.digest("train")},
            files=[(str(path), digest_file(path)) for path in settings.files().values()],
        )

    def files(self) -> list[Path]:
        return list(self.recipe.vocab.files().values())

    def build(self, folder: Path, inputs: Inputs) -> None:
        data = PreparedData(inputs["transform"])
        counted = self._count_shards(data)
        sums = WordSums(self)
        with_words = self._write_counts(folder / COUNTS_FILE, counted, sums, data.specials())
        spaces = [shard.read_json(SPACES_FILE) for shards in counted.values() for shard in shards]
        write_json(
            folder / SPACES_FILE,
            {side: sorted({space for found in spaces for space in found[side]}) for side in SIDES},
        )

        names = [*(side for side in SIDES if with_words[side]), "shared"]
        declared = {name: data.specials(name if name in SIDES else None) for name in names}
        specials = {
            name: tuple(dict.fromkeys([*self.recipe.vocab.specials, *declared[name]]))
            for name in names
        }

        def write_vocab(name: str) -> dict[str, int]:
            total = _Total(sums.of_sums([name], with_words[name]), data.specials())
            kept = write_counts(self._words(total, declared[name]), folder / f"{name}.vocab")
            return {
                "words": total.words,
                "distinct_words": total.distinct,
                "vocabulary": kept + len(specials[name]),
            }

        report = dict(zip(names, map_shards(write_vocab, names), strict=True))
        write_json(folder / _REPORT, report)
        layout = self.recipe.vocab.model_dump(include={"shared", "special_first"})
        write_json(folder / LAYOUT, {"format": 1, **layout, "specials": specials})

    def _write_counts(
        self, path: Path, counted: dict[str, list[Artifact]], sums: WordSums, specials: list[str]
    ) -> dict[str, list[WordSum]]:
        """Write the counts of each corpus and side. Returns the sums that each vocabulary adds."""

        def sum_of(group: tuple[str, str]) -> WordSum:
            corpus, side = group
            return sums.of_shards([side, corpus], counted[corpus], f"{side}.parquet")

        groups = list(product(counted, SIDES))
        with_words: dict[str, list[WordSum]] = {name: [] for name in (*SIDES, "shared")}
        with pq.ParquetWriter(path, _BY_CORPUS, use_dictionary=_LABELS) as file:
            for (corpus, side), summed in zip(groups, map_shards(sum_of, groups), strict=True):
                for counts in (total := _Total(summed, specials)):
                    labels = [pa.repeat(label, len(counts)) for label in (corpus, side)]
                    file.write_table(pa.table([*labels, *counts.columns], schema=_BY_CORPUS))
                if total.distinct:
                    with_words[side].append(summed)
                    with_words["shared"].append(summed)
        return with_words

    def _words(self, total: Iterable[pa.Table], declared: list[str]) -> Iterable[pa.Table]:
        """The vocabulary's words, in Arrow: as a `Vocab`, millions would take gigabytes."""
        settings = self.recipe.vocab
        if settings.file is None:
            return select_words(total, settings)
        deque(total, maxlen=0)  # Read to the end, because the report needs the totals.
        listed = Vocab.from_file(settings.file, size=settings.top_k).as_counts()
        return [without(listed, [*settings.specials, *declared])]

    def _count_shards(self, data: PreparedData) -> dict[str, list[Artifact]]:
        shards = data.shards("train")
        counted: dict[str, list[Artifact]] = {corpus: [] for corpus in data.corpora}
        with progress.track("Counting words", len(shards)) as update:
            for number, found in enumerate(map_shards(self._counts_of, shards)):
                counted[shards[number].corpus].append(found)
                update(number + 1, "")
        return counted

    def _counts_of(self, shard: Shard) -> Artifact:
        chosen = self.recipe.vocab.columns
        return self.cached_shard(
            Key("count", 2, {"columns": chosen}, inputs={"the shard": shard.digest}),
            lambda folder: run_locally_or_on_ray(
                _count_shard, folder, shard.path, shard.corpus, chosen
            ),
        )


def _count_shard(folder: Path, shard: Path, corpus: str, chosen: Sequence[str]) -> None:
    present = pq.read_schema(shard).names
    text_roles = [role for side in SIDES for role in ROLES_WITH_WORDS[side] if role in present]
    if unknown := [name for name in chosen if name not in text_roles]:
        raise InputError(
            f"vocab.columns: the corpus '{corpus}' has no text under "
            f"'{unknown[0]}'. {suggest(unknown[0], text_roles)}"
        )
    spaces = {}
    for side in SIDES:
        roles = [role for role in chosen or text_roles if role in ROLES_WITH_WORDS[side]]
        if "positive" in roles:
            roles.append("negative")
        rows = read_shard(shard, roles)
        words = [Words.of(plain_text(rows, role)) for role in roles]
        pq.write_table(count_tokens(words), folder / f"{side}.parquet", use_dictionary=False)
        spaces[side] = sorted({space for each in words for space in each.white_space()})
    write_json(folder / SPACES_FILE, spaces)


class _Total:
    """A sum without the special tokens. Iterating over it fills in `words` and `distinct`."""

    def __init__(self, summed: WordSum, specials: list[str]) -> None:
        self._summed, self._specials = summed, specials
        self.words = self.distinct = 0

    def __iter__(self) -> Iterator[pa.Table]:
        for table in self._summed.tables():
            if counts := without(table, self._specials):
                self.words += pc.sum(counts["count"]).as_py()
                self.distinct += len(counts)
                yield counts
