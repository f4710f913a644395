"""How well a tokenizer suits a corpus, measured on a sample of its rows."""

import re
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
from corpusmill.vocab.words import ROLES_WITH_WORDS, SIDES, plain_text

_SAMPLE_ROWS = 1000
_SAMPLE_SHARDS = 16
_LONGEST_TEXT = 20_000
_CHARACTERS_SHOWN = 20


def measure_corpora(
    data: PreparedData, tokenizers: Mapping[str, PreTrainedTokenizerBase | None], limit: int | None
) -> Iterator[dict[str, Any]]:
    """A row of the report for each corpus, side and tokenizer."""
    for corpus in data.corpora:
        for side, texts in _sample_texts(data.shards("train", corpus)).items():
            for name, tokenizer in tokenizers.items():
                if tokenizer is not None:
                    fit = _measure_fit(tokenizer, texts, side, limit)
                    yield {"corpus": corpus, "side": side, "tokenizer": name, **fit}


def _sample_texts(shards: Sequence[Shard]) -> dict[str, list[str]]:
    """The text on each side of evenly spaced rows."""
    chosen = [shards[n] for n in _evenly_spaced(len(shards), _SAMPLE_SHARDS)]
    sizes = [pq.read_metadata(shard.path).num_rows for shard in chosen]
    wanted = _evenly_spaced(sum(sizes), _SAMPLE_ROWS)
    sides: dict[str, list[str]] = {side: [] for side in SIDES}
    for shard, size in zip(chosen, sizes, strict=True):
        rows = pq.ParquetFile(shard.path).read().take(wanted[(wanted >= 0) & (wanted < size)])
        wanted -= size
        for side, roles in ROLES_WITH_WORDS.items():
            columns = [plain_text(rows, r).to_pylist() for r in roles if r in rows.column_names]
            joined = (" ".join(filter(None, row)) for row in zip(*columns, strict=True))
            sides[side] += [text[:_LONGEST_TEXT] for text in joined if text]
    return {side: texts for side, texts in sides.items() if texts}


def _evenly_spaced(total: int, limit: int) -> np.ndarray:
    count = min(total, limit)
    return np.arange(count) * total // max(count, 1)


def _measure_fit(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str, limit: int | None
) -> dict[str, Any]:
    rows = _encode(tokenizer, texts, side)
    unknown_id, unknown_token = tokenizer.unk_token_id, tokenizer.unk_token
    # Corpora such as WikiText contain a literal `<unk>`, which must not count as unknown.
    unknown = [
        max(row.count(unknown_id) - text.count(unknown_token), 0) if unknown_token else 0
        for row, text in zip(rows, texts, strict=True)
    ]
    suspects = Counter(chain.from_iterable(t for t, n in zip(texts, unknown, strict=True) if n))
    characters = [character for character, _ in suspects.most_common()]
    encoded = _encode(tokenizer, characters, side) if characters else []
    lacking = [c for c, ids in zip(characters, encoded, strict=True) if unknown_id in ids]
    pieces = sum(map(len, rows))
    max_tokens = limit - tokenizer.num_special_tokens_to_add() if limit else None
    return {
        "rows": len(texts),
        "unknown_rate": _ratio(sum(unknown), pieces),
        "rows_with_unknown": sum(map(bool, unknown)),
        "pieces_per_word": _ratio(pieces, sum(len(text.split()) for text in texts)),
        "round_trip_loss": _round_trip_loss(tokenizer, texts, rows),
        "truncated": 0 if max_tokens is None else sum(len(row) > max_tokens for row in rows),
        "unknown_characters": lacking[:_CHARACTERS_SHOWN],
        **_measure_changes(tokenizer, texts, side),
    }


def _round_trip_loss(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], rows: list[list[int]]
) -> float:
    """The fraction of characters, other than white space, that decoding does not restore."""
    lost = total = 0
    for text, row in zip(texts, rows, strict=True):
        missing = _lost_characters(tokenizer, text, row)
        lost += sum(count for character, count in missing.items() if not character.isspace())
        total += len("".join(unicodedata.normalize("NFC", text).split()))
    return _ratio(lost, total)


def _measure_changes(
    tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str
) -> dict[str, Any]:
    """Count the texts that lose characters in a round trip although no token is unknown.

    White space around a text or around a special token does not count.
    """
    specials = sorted(tokenizer.get_added_vocab(), key=len, reverse=True)
    at_specials = re.compile("|".join(re.escape(t) for t in specials if t.strip()) or "(?!)")
    texts = [" ".join(filter(None, map(str.strip, at_specials.split(text)))) for text in texts]
    changed = respaced = 0
    lost: Counter[str] = Counter()
    for text, row in zip(texts, _encode(tokenizer, texts, side), strict=True):
        if tokenizer.unk_token_id not in row and (
            missing := _lost_characters(tokenizer, text, row)
        ):
            changed += 1
            respaced += all(unicodedata.category(character) == "Zs" for character in missing)
            lost.update(missing.keys())
    characters = [character for character, _ in lost.most_common(_CHARACTERS_SHOWN)]
    return {"rows_changed": changed, "rows_respaced": respaced, "lost_characters": characters}


def _encode(tokenizer: PreTrainedTokenizerBase, texts: list[str], side: str) -> list[list[int]]:
    # Marian has a separate model for each side, which `text_target` selects.
    as_target = side == "target" and not language_codes(tokenizer)
    given: dict[str, Any] = {"text_target" if as_target else "text": texts}
    return list(tokenizer(**given, add_special_tokens=False, verbose=False)["input_ids"])


def _lost_characters(tokenizer: PreTrainedTokenizerBase, text: str, ids: list[int]) -> Counter[str]:
    decoded = str(tokenizer.decode(ids, clean_up_tokenization_spaces=False))
    before, after = (Counter(unicodedata.normalize("NFC", t)) for t in (text, decoded))
    return before - after


def _ratio(count: int, total: int) -> float:
    return round(count / total, 6) if total else 0.0
