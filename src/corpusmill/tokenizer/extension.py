"""Adding to a base's tokenizer what the corpus needs, with every old id unchanged.

New pieces join the tokenizer's model itself. As added tokens they would be cut out of the text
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

from corpusmill.tokenizer.gaps import (
    MIN_WORTH,
    Gaps,
    chunks,
    encode_words,
    normalized,
    script,
    shredded_scripts,
)
from corpusmill.tokenizer.lossless import as_generic, keeping_targets, keeps_every_space
from corpusmill.tokenizer.merges import Pair, learn_merges
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.tokenizer.words import Targets
from corpusmill.utils.errors import InputError

# Marks that text can do without, as against the vowel signs of Bengali, Hindi or Thai.
_OPTIONAL_MARKS = ("COMBINING", "VARIATION", "ARABIC", "HEBREW")
_USES_TO_LEAVE_BYTES = 5


def extend(
    base: PreTrainedTokenizerBase,
    words: Mapping[str, int],
    trained: SentencePieceProcessor,
    size: int,
    targets: Targets,
) -> TokenizersBackend:
    """The base plus the characters that it lacks and at most `size` pieces."""
    if not isinstance(base, TokenizersBackend):
        raise _cannot_extend(base)
    tokenizer = _keeping_vowel_signs(keeping_targets(base, targets), words)
    draft = _Draft(tokenizer)
    characters = sorted(set("".join(words)))
    letters = frozenset(c for c in characters if script(c) and not draft.has_token_for(c))
    # White space is in no word, and a rare word of the targets may be missing from `words`.
    everything = dict.fromkeys(sorted({*targets.spaces, *targets.words}), 1) | dict(words)
    draft.add(dict.fromkeys(_missing_characters(draft, everything, characters), 0))
    gaps = Gaps(shredded_scripts(draft.backend, words), letters)
    needy = {word: count for word, count in words.items() if gaps.worth(word)}
    if draft.model["type"] == "BPE":
        _add_merges(draft, needy, gaps, size)
    else:
        _add_pieces(draft, needy, gaps, trained, size)
    tokenizer.backend_tokenizer.model = draft.backend.model
    return tokenizer


def _cannot_extend(base: PreTrainedTokenizerBase) -> InputError:
    return InputError(
        f"The base's {type(base).__name__} cannot be extended: that takes a fast unigram, "
        "WordPiece or BPE tokenizer. Set `tokenizer.mode` to `keep` or `replace`."
    )


class _Draft:
    """A tokenizer's description while it grows, and the tokenizer that it now describes."""

    def __init__(self, tokenizer: TokenizersBackend) -> None:
        described = json.loads(tokenizer.backend_tokenizer.to_str())
        self.spec: dict[str, Any] = {**described, "truncation": None, "padding": None}
        if keeps_every_space(described):
            # Words are tried after a space, which must not count as a second one.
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
        # Added tokens hold the ids right after the model's, and would be pushed along.
        added = sorted(self.spec["added_tokens"], key=lambda token: token["id"])
        self.add({token["content"]: 0 for token in added})

    def add(self, shares: Mapping[str, float], merges: Sequence[Pair] = ()) -> None:
        """Append tokens, each with its share of the text, or 0 to make it a last resort."""
        vocabulary = self.model["vocab"]
        new = [token for token in shares if token not in self.tokens]
        if not new and not merges:
            return
        self.tokens.update(new)
        if merges:
            self.model["merges"] += merges
        if self.model["type"] == "Unigram":
            lowest = min(score for _, score in vocabulary)
            vocabulary += [[t, math.log(shares[t]) if shares[t] else lowest] for t in new]
        else:
            first = max(vocabulary.values()) + 1
            vocabulary.update({token: first + n for n, token in enumerate(new)})
        self.backend = Tokenizer.from_str(json.dumps(self.spec))

    def has_token_for(self, character: str) -> bool:
        spelled = "".join(chunks(self.backend, character))
        return not spelled or (spelled.lstrip("▁Ġ") or spelled) in self.tokens


def _keeping_vowel_signs(base: TokenizersBackend, words: Mapping[str, int]) -> TokenizersBackend:
    """A copy of the base. An uncased BERT's no longer strips vowel signs along with accents."""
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


def _missing_characters(draft: _Draft, words: Mapping[str, int], alphabet: list[str]) -> list[str]:
    suspects: Counter[str] = Counter()
    for word, encoding in encode_words(draft.backend, words):
        if draft.unknown_id in encoding.ids or any(map(_is_byte, encoding.tokens)):
            suspects[word] = words[word]
    if draft.model["type"] == "BPE" and not draft.model["unk_token"]:
        # Such a model drops a byte that it lacks, and leaves no trace.
        suspects.update(alphabet)
    uses: Counter[str] = Counter()
    for word, count in suspects.items():
        for chunk in chunks(draft.backend, f" {word}"):
            for position, character in enumerate(chunk):
                uses[draft.prefix + character if position else character] += count
    needed = _USES_TO_LEAVE_BYTES if draft.model.get("byte_fallback") else 1
    return sorted(token for token, count in uses.items() if count >= needed)


def _is_byte(token: str) -> bool:
    return token.startswith("<0x")


def _add_pieces(
    draft: _Draft, words: Mapping[str, int], gaps: Gaps, trained: SentencePieceProcessor, size: int
) -> None:
    uses: Counter[str] = Counter()
    for word, count in words.items():
        for piece in trained.encode_as_pieces(word):
            uses[piece] += count
    shares: dict[str, float] = {}
    worth: dict[str, int] = {}
    total = uses.total()
    for piece, count in uses.most_common():
        token = _in_base_notation(draft, piece)
        if token and token not in draft.tokens and count * gaps.worth(piece) >= MIN_WORTH:
            shares[token] = shares.get(token, 0) + count / total
            worth[token] = gaps.worth(piece)
    if not shares:
        return
    # Beside the base's own pieces, some of these are never chosen.
    trial = copy.deepcopy(draft)
    trial.add(shares)
    earned: Counter[str] = Counter()
    for word, encoding in encode_words(trial.backend, words):
        for token in encoding.tokens:
            earned[token] += words[word] * worth.get(token, 0)
    chosen = [token for token, amount in earned.most_common(size) if amount >= MIN_WORTH]
    draft.add({token: shares[token] for token in chosen})


def _in_base_notation(draft: _Draft, piece: str) -> str | None:
    """None for a piece that the base would cut in two before looking it up."""
    spelled = chunks(draft.backend, piece.removeprefix("▁"))
    if len(spelled) != 1:
        return None
    return spelled[0] if piece.startswith("▁") else draft.prefix + spelled[0].removeprefix("▁")


def _add_merges(draft: _Draft, words: Mapping[str, int], gaps: Gaps, size: int) -> None:
    """Another model's pieces would mostly be out of reach of this one's merges, so learn more."""
    spellings: list[tuple[list[str], int]] = []
    foreign: set[str] = set()
    for word, encoding in encode_words(draft.backend, words):
        for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
            if gaps.worth(f" {word}"[start:end]) and token.strip("▁Ġ"):
                foreign.add(token)
        weight = words[word] * gaps.worth(word)
        placed = zip(encoding.tokens, encoding.word_ids, strict=True)
        for (_, is_byte), run in groupby(placed, lambda item: (item[1], _is_byte(item[0]))):
            if not is_byte:
                spellings.append(([token for token, _ in run], weight))
    merges = list(islice(learn_merges(spellings, foreign, MIN_WORTH), size))
    draft.add({left + right: 0 for left, right in merges}, merges)
