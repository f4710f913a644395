"""The base class of the subword transforms: per-side options and protection of markers."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeInt

from corpusmill.config.settings import LocalFile, UnitFraction
from corpusmill.transforms.base import OPTION_PREFIX, PLAIN_ROLES, Context, Transform, name_of
from corpusmill.transforms.columns import marker_pattern, string_roles, to_mask, with_column
from corpusmill.transforms.ragged import sum_by_row
from corpusmill.transforms.randomness import RowRandom
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.vocab.vocab import numbered_lines
from corpusmill.vocab.words import SIDES, Words, join_rows, offsets_of, plain_text, strings

Nbest = Annotated[int, Field(ge=-1, le=512)]


@dataclass(frozen=True)
class SubwordModelOptions:
    """One side's options, and the cache key of its loaded model. `digests` detects edited files."""

    path: Path | None
    vocab: Path | None
    threshold: int
    nbest: int = field(compare=False)
    alpha: float = field(compare=False)
    digests: tuple[str, ...]

    def allowed_pieces(self) -> set[str] | None:
        """None when any piece may be emitted."""
        if self.vocab is None:
            return None
        allowed = set()
        for number, line in numbered_lines(self.vocab):
            fields = line.rsplit(maxsplit=1)
            if len(fields) != 2 or not fields[1].isdecimal():
                raise InputError.at(self.vocab, number, "Write each line as token<TAB>count.")
            if int(fields[1]) >= self.threshold:
                allowed.add(fields[0])
        return allowed


class Subwords(Transform):
    """An option without `src_` or `tgt_` applies to each side that does not set its own."""

    needs_roles = PLAIN_ROLES
    noise_options = tuple(
        f"{side}subword_{option}" for side in ("", "src_", "tgt_") for option in ("nbest", "alpha")
    )

    subword_model: LocalFile | None = None
    """The subword model file for both sides. A side without a model is not split."""
    subword_nbest: Nbest = 1
    """SentencePiece: in training, sample from this many best segmentations; -1 for all."""
    subword_alpha: UnitFraction = 0.0
    """SentencePiece: higher values favour likelier segmentations. BPE: the dropout probability."""
    subword_vocab: LocalFile | None = None
    """A `token<TAB>count` file that limits which subwords are used; see `vocab_threshold`."""
    vocab_threshold: NonNegativeInt = 0
    """Use only subwords with at least this count in `subword_vocab`; 0 for no limit."""
    src_subword_model: LocalFile | None = None
    tgt_subword_model: LocalFile | None = None
    src_subword_nbest: Nbest | None = None
    tgt_subword_nbest: Nbest | None = None
    src_subword_alpha: UnitFraction | None = None
    tgt_subword_alpha: UnitFraction | None = None
    src_subword_vocab: LocalFile | None = None
    tgt_subword_vocab: LocalFile | None = None
    src_vocab_threshold: NonNegativeInt | None = None
    tgt_vocab_threshold: NonNegativeInt | None = None

    @abstractmethod
    def _split(self, words: Words, side: str, seeds: np.ndarray | None) -> pa.Array:
        """Segment the texts: by sampling if there are `seeds`, else with the best segmentation."""

    @abstractmethod
    def _detokenizer(self) -> Callable[[str], str]:
        """The function that turns target pieces back into text."""

    @abstractmethod
    def _uses_sampling(self, side: str) -> bool: ...

    def _option(self, name: str, side: str) -> Any:
        own = getattr(self, OPTION_PREFIX[side] + name)
        return getattr(self, name) if own is None else own

    def _model(self, side: str) -> SubwordModelOptions:
        path, threshold = self._option("subword_model", side), self._option("vocab_threshold", side)
        vocab = self._option("subword_vocab", side) if threshold else None
        nbest, alpha = self._option("subword_nbest", side), self._option("subword_alpha", side)
        digests = tuple(digest_file(file) for file in (path, vocab) if file)
        return SubwordModelOptions(path, vocab, threshold, nbest, alpha, digests)

    def _has_model(self, side: str) -> bool:
        return self._option("subword_model", side) is not None

    def _applies_to_side(self, side: str) -> bool:
        return self._has_model(side)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(self._has_model(side) and self._uses_sampling(side) for side in SIDES)

    @property
    def splits_words(self) -> bool:
        return any(map(self._has_model, SIDES))

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        errors = super().usage_errors(roles, earlier)
        if not any(map(self._applies_to_side, SIDES)):
            errors.append("has no model. Set subword_model, or src_ and tgt_subword_model.")
        return errors + [
            f"would split again what '{name_of(other)}' has split. Keep one of the two."
            for other in earlier
            if isinstance(other, Subwords)
            and any(self._has_model(side) and other._has_model(side) for side in SIDES)
        ]

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        for side in filter(self._applies_to_side, SIDES):
            sampled = self._has_model(side) and self._uses_sampling(side)
            for role in string_roles(rows, side):
                words = Words.of(plain_text(rows, role))
                random = context.random.fork(role) if context.random and sampled else None
                pieces = self._split_around(context.markers, words, side, random)
                context.statistics["words"] += int(words.offsets[-1])
                context.statistics["subwords"] += int(Words.of(pieces).offsets[-1])
                rows = with_column(rows, role, pieces)
        return rows

    def _split_around(
        self, markers: Sequence[str], words: Words, side: str, random: RowRandom | None
    ) -> pa.Array:
        """Segment only the text between markers, and leave the markers intact."""
        if not markers or not (marked := to_mask(pc.is_in(words.flat, pa.array(markers)))).any():
            return self._split(words, side, random.seeds if random else None)
        offsets = offsets_of(sum_by_row(marked, words.counts))
        cuts = np.insert(words.word_edges[marked.repeat(2)], 2 * offsets, words.row_edges)
        spans = strings(words.data, cuts)
        sizes = 2 * np.diff(offsets) + 1
        is_text = np.ones(len(spans), bool)
        is_text[2 * np.arange(offsets[-1]) + words.rows[marked] + 1] = False
        seeds = random.bits_each(sizes)[is_text] if random else None
        split = self._split(Words.of(spans.filter(is_text)), side, seeds)
        spans = pc.replace_with_mask(spans, pa.array(is_text), pc.utf8_trim_whitespace(split))
        filled = to_mask(pc.not_equal(spans, ""))
        return join_rows(spans.filter(filled), sum_by_row(filled, sizes))

    def undo(self, texts: list[str], markers: Sequence[str]) -> list[str]:
        if not self._applies_to_side("target"):
            return texts
        join, pattern = self._detokenizer(), marker_pattern(markers)
        joined = []
        for spans in map(pattern.split, texts):
            spans[::2] = (join(span).strip() for span in spans[::2])
            joined.append(" ".join(filter(None, spans)))
        return joined
