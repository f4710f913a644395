"""Extending a base model's tokenizer with what the corpus needs, keeping all existing ids.

New pieces go into the tokenizer's model itself. As added tokens they would be cut out of the text
before it is split, and decode with spaces around them.
"""

import copy
import json
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from corpusmill.tokenizer.gaps import MIN_SCORE, Gaps, chunks, encode_words, normalized, script
from corpusmill.tokenizer.lossless import as_generic, keeps_every_space, preserve_targets
from corpusmill.tokenizer.merges import Pair, learn_merges
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.tokenizer.words import Targets
from corpusmill.utils.errors import InputError

# Optional marks, like accents. The vowel signs of Bengali, Hindi or Thai must not be stripped.
_OPTIONAL_MARKS = ("COMBINING", "VARIATION", "ARABIC", "HEBREW")
# With byte fallback, a character gets its own token only if it occurs this often.
_MIN_USES_WITH_BYTE_FALLBACK = 5


def extend(
    base: PreTrainedTokenizerBase,
    words: Mapping[str, int],
    trained: SentencePieceProcessor,
    size: int,
    targets: Targets,
) -> TokenizersBackend:
    """The base tokenizer plus the characters that it lacks and at most `size` new pieces."""
    if not isinstance(base, TokenizersBackend):
        raise _cannot_extend(base)
    tokenizer = _preserve_vowel_signs(preserve_targets(base, targets), words)
    growing = _GrowingTokenizer(tokenizer)
    characters = sorted(set("".join(words)))
    letters = {c for c in characters if script(c) and not growing.has_token_for(c)}
    # White space is in no word, and a rare word of the targets may be missing from `words`.
    everything = dict.fromkeys(sorted({*targets.spaces, *targets.words}), 1) | dict(words)
    growing.add(dict.fromkeys(_missing_characters(growing, everything, characters), 0))
    gaps = Gaps(growing.backend, words, letters)
    poorly_covered = {word: count for word, count in words.items() if gaps.weight(word)}
    if growing.model["type"] == "BPE":
        _add_merges(growing, poorly_covered, gaps, size)
    else:
        _add_pieces(growing, poorly_covered, gaps, trained, size)
    tokenizer.backend_tokenizer.model = growing.backend.model
    return tokenizer


def _cannot_extend(base: PreTrainedTokenizerBase) -> InputError:
    return InputError(
        f"The base's {type(base).__name__} cannot be extended: that takes a fast unigram, "
        "WordPiece or BPE tokenizer. Set `tokenizer.mode` to `keep` or `replace`."
    )


class _GrowingTokenizer:
    """A tokenizer's editable JSON (`spec`), and the tokenizer built from it (`backend`)."""

    def __init__(self, tokenizer: TokenizersBackend) -> None:
        described = json.loads(tokenizer.backend_tokenizer.to_str())
        self.spec: dict[str, Any] = {**described, "truncation": None, "padding": None}
        if keeps_every_space(described):
            # Words are encoded with a leading space here, which must not get a second `▁`.
            metaspace = described["pre_tokenizer"]["pretokenizers"][1]
            self.spec["pre_tokenizer"] = {**metaspace, "prepend_scheme": "always"}
        self.model: dict[str, Any] = self.spec["model"]
        self.prefix: str = self.model.get("continuing_subword_prefix") or ""
        marks_words = self.prefix or self.model.get("end_of_word_suffix")
        if self.model["type"] == "WordLevel" or (self.model["type"] == "BPE" and marks_words):
            raise _cannot_extend(tokenizer)
        self.unknown_id = tokenizer.unk_token_id
        self.tokens = set(dict(self.model["vocab"]))
        self.backend = Tokenizer.from_str(json.dumps(self.spec))
        # Move the added tokens into the model first, or new pieces would shift their ids.
        added = sorted(self.spec["added_tokens"], key=lambda token: token["id"])
        self.add({token["content"]: 0 for token in added})

    def add(self, frequencies: Mapping[str, float], merges: Sequence[Pair] = ()) -> None:
        """Append tokens with their relative frequencies. 0 gives a token the lowest score."""
        vocabulary = self.model["vocab"]
        new = [token for token in frequencies if token not in self.tokens]
        if not new and not merges:
            return
        self.tokens.update(new)
        if merges:
            self.model["merges"] += merges
        if self.model["type"] == "Unigram":
            lowest = min(score for _, score in vocabulary)
            vocabulary += [[t, math.log(frequencies[t]) if frequencies[t] else lowest] for t in new]
        else:
            first = max(vocabulary.values()) + 1
            vocabulary.update({token: first + n for n, token in enumerate(new)})
        self.backend = Tokenizer.from_str(json.dumps(self.spec))

    def has_token_for(self, character: str) -> bool:
        normal = "".join(chunks(self.backend, character))
        return not normal or (normal.lstrip("▁Ġ") or normal) in self.tokens


def _preserve_vowel_signs(base: TokenizersBackend, words: Mapping[str, int]) -> TokenizersBackend:
    """A copy of the base tokenizer in which uncased BERT strips accents but not vowel signs."""
    tokenizer = copy.deepcopy(base)
    backend = tokenizer.backend_tokenizer
    old = backend.normalizer
    if not isinstance(old, normalizers.BertNormalizer):
        return tokenizer
    characters = set(unicodedata.normalize("NFD", "".join(set("".join(words)))))
    signs = "".join(
        character
        for character in sorted(characters)
        if unicodedata.category(character) == "Mn"
        and script(character) not in _OPTIONAL_MARKS
        and not normalized(backend, character)
    )
    if not signs:
        return tokenizer
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.BertNormalizer(old.clean_text, old.handle_chinese_chars, False, False),
            normalizers.NFD(),
            normalizers.Replace(Regex(rf"(?![{signs}])\p{{Mn}}"), ""),
            *([normalizers.Lowercase()] if old.lowercase else []),
        ]
    )
    return as_generic(tokenizer)


def _missing_characters(
    growing: _GrowingTokenizer, words: Mapping[str, int], alphabet: list[str]
) -> list[str]:
    suspects: Counter[str] = Counter()
    for word, encoding in encode_words(growing.backend, words):
        if growing.unknown_id in encoding.ids or any(map(_is_byte, encoding.tokens)):
            suspects[word] = words[word]
    if growing.model["type"] == "BPE" and not growing.model["unk_token"]:
        # Such a model silently drops bytes that it lacks, so check every character.
        suspects.update(alphabet)
    uses: Counter[str] = Counter()
    for word, count in suspects.items():
        for chunk in chunks(growing.backend, f" {word}"):
            for position, character in enumerate(chunk):
                uses[growing.prefix + character if position else character] += count
    needed = _MIN_USES_WITH_BYTE_FALLBACK if growing.model.get("byte_fallback") else 1
    return sorted(token for token, count in uses.items() if count >= needed)


def _is_byte(token: str) -> bool:
    return token.startswith("<0x")


def _add_pieces(
    growing: _GrowingTokenizer,
    words: Mapping[str, int],
    gaps: Gaps,
    trained: SentencePieceProcessor,
    size: int,
) -> None:
    uses: Counter[str] = Counter()
    for word, count in words.items():
        for piece in trained.encode_as_pieces(word):
            uses[piece] += count
    frequencies: dict[str, float] = {}
    weight: dict[str, int] = {}
    total = uses.total()
    for piece, count in uses.most_common():
        token = _in_base_notation(growing, piece)
        if token and token not in growing.tokens and count * gaps.weight(piece) >= MIN_SCORE:
            frequencies[token] = frequencies.get(token, 0) + count / total
            weight[token] = gaps.weight(piece)
    if not frequencies:
        return
    # Keep only the candidates that get used when they compete with the base's own pieces.
    trial = copy.deepcopy(growing)
    trial.add(frequencies)
    scores: Counter[str] = Counter()
    for word, encoding in encode_words(trial.backend, words):
        for token in encoding.tokens:
            scores[token] += words[word] * weight.get(token, 0)
    chosen = [token for token, score in scores.most_common(size) if score >= MIN_SCORE]
    growing.add({token: frequencies[token] for token in chosen})


def _in_base_notation(growing: _GrowingTokenizer, piece: str) -> str | None:
    """The piece as the base writes tokens; None if its pre-tokenizer would split the piece."""
    normal = chunks(growing.backend, piece.removeprefix("▁"))
    if len(normal) != 1:
        return None
    return normal[0] if piece.startswith("▁") else growing.prefix + normal[0].removeprefix("▁")


def _add_merges(
    growing: _GrowingTokenizer, words: Mapping[str, int], gaps: Gaps, size: int
) -> None:
    """Learn new merges, since the base's merges could not produce most of the trained pieces."""
    segmented: list[tuple[list[str], int]] = []
    targeted: set[str] = set()
    for word, encoding in encode_words(growing.backend, words):
        for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
            if gaps.weight(f" {word}"[start:end]) and token.strip("▁Ġ"):
                targeted.add(token)
        weight = words[word] * gaps.weight(word)
        placed = zip(encoding.tokens, encoding.word_ids, strict=True)
        for (_, is_byte), run in groupby(placed, lambda item: (item[1], _is_byte(item[0]))):
            if not is_byte:
                segmented.append(([token for token, _ in run], weight))
    merges = list(islice(learn_merges(segmented, targeted, MIN_SCORE), size))
    growing.add({left + right: 0 for left, right in merges}, merges)
