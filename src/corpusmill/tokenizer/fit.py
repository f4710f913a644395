"""How well a tokenizer suits a corpus, measured on a sample of its rows."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from transformers import PreTrainedTokenizerBase

from corpusmill.data.prepared import PreparedData, Shard
from corpusmill.tokenizer.encoding import language_codes
from corpusmill.tokenizer.round_trip import measure_changes
from corpusmill.vocab.words import SIDES, WORDED_ROLES, plain_text

_SAMPLE_ROWS = 1000
_SAMPLE_SHARDS = 16
_LONGEST_TEXT = 20_000
_CHARACTERS_SHOWN = 20


def measure_corpora(
    data: PreparedData,
    tokenizers: Mapping[str, PreTrainedTokenizerBase | None],
    limit: int | None,
) -> Iterator[dict[str, Any]]:
    """A row of the report for each corpus, side and tokenizer."""
    for corpus in data.corpora:
        for side, texts in _sample_texts(data.shards("train", corpus)).items():
            for name, tokenizer in tokenizers.items():
                if tokenizer is not None:
                    fit = measure_fit(tokenizer, texts, side, limit)
                    yield {"corpus": corpus, "side": side, "tokenizer": name, **fit}


def _sample_texts(shards: Sequence[Shard]) -> dict[str, list[str]]:
    """The text on each side of evenly spaced rows."""
    chosen = [shards[n] for n in _evenly(len(shards), _SAMPLE_SHARDS)]
    sizes = [pq.read_metadata(shard.path).num_rows for shard in chosen]
    wanted = _evenly(sum(sizes), _SAMPLE_ROWS)
    sides: dict[str, list[str]] = {side: [] for side in SIDES}
    for shard, size in zip(chosen, sizes, strict=True):
        rows = pq.ParquetFile(shard.path).read().take(wanted[(wanted >= 0) & (wanted < size)])
        wanted -= size
        for side, roles in WORDED_ROLES.items():
            columns = [plain_text(rows, r).to_pylist() for r in roles if r in rows.column_names]
            joined = (" ".join(filter(None, row)) for row in zip(*columns, strict=True))
            sides[side] += [text[:_LONGEST_TEXT] for text in joined if text]
    return {side: texts for side, texts in sides.items() if texts}


def _evenly(total: int, most: int) -> Any:
    count = min(total, most)
    return np.arange(count) * total // max(count, 1)


def measure_fit(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str, limit: int | None
) -> dict[str, Any]:
    # Marian splits each side with a model of its own.
    as_target = side == "target" and not language_codes(tokenizer)

    def encode(batch: list[str]) -> list[list[int]]:
        given: dict[str, Any] = {"text_target" if as_target else "text": batch}
        return list(tokenizer(**given, add_special_tokens=False, verbose=False)["input_ids"])

    rows = encode(texts)
    unknown_id, unknown_token = tokenizer.unk_token_id, tokenizer.unk_token
    # Corpora such as WikiText spell out `<unk>`, which is no fault of the tokenizer.
    unknown = [
        max(row.count(unknown_id) - text.count(unknown_token), 0) if unknown_token else 0
        for row, text in zip(rows, texts, strict=True)
    ]
    suspects = Counter(chain.from_iterable(t for t, n in zip(texts, unknown, strict=True) if n))
    characters = [character for character, _ in suspects.most_common()]
    spellings = encode(characters) if characters else []
    lacking = [c for c, ids in zip(characters, spellings, strict=True) if unknown_id in ids]
    pieces = sum(map(len, rows))
    room = limit - tokenizer.num_special_tokens_to_add() if limit else None
    return {
        "rows": len(texts),
        "unknown_rate": _ratio(sum(unknown), pieces),
        "rows_with_unknown": sum(map(bool, unknown)),
        "pieces_per_word": _ratio(pieces, sum(len(text.split()) for text in texts)),
        "round_trip_loss": _round_trip_loss(tokenizer, texts, rows),
        "truncated": 0 if room is None else sum(len(row) > room for row in rows),
        "unknown_characters": lacking[:_CHARACTERS_SHOWN],
        **measure_changes(tokenizer, texts, side),
    }


def _round_trip_loss(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], rows: list[list[int]]
) -> float:
    """The share of characters, white space aside, that decoding does not give back."""
    lost = total = 0
    for text, row in zip(texts, rows, strict=True):
        decoded = str(tokenizer.decode(row, clean_up_tokenization_spaces=False))
        before, after = ("".join(unicodedata.normalize("NFC", t).split()) for t in (text, decoded))
        total += len(before)
        lost += (Counter(before) - Counter(after)).total() if before != after else 0
    return _ratio(lost, total)


def _ratio(part: int, whole: int) -> float:
    return round(part / whole, 6) if whole else 0.0
