"""Making SentencePiece-style tokenizers give back the white space and characters of their input."""

import base64
import copy
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from transformers import TokenizersBackend

from corpusmill.tokenizer.encoding import language_codes
from corpusmill.tokenizer.gaps import normalized
from corpusmill.tokenizer.words import Targets
from corpusmill.vocab.words import EXTRA_SPACES

_SPACE = "▁"
_WHITE_SPACE = [chr(code) for code in range(0x3001) if chr(code).isspace() and chr(code) != " "]


def white_space_without(pieces: Collection[str]) -> list[str]:
    """The white space that has no piece. It is better read as a space than as unknown."""
    return [character for character in _WHITE_SPACE if character not in pieces]


def keep_every_space(backend: Tokenizer, *, split: bool) -> None:
    """Add one `▁` at the start of a text, even before a space, and none after a special token."""
    # Metaspace skips its prefix before a space, so spaces are hidden from the one that adds it.
    backend.normalizer = normalizers.Sequence(
        [backend.normalizer, normalizers.Replace(" ", _SPACE)]
    )
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False),
            pre_tokenizers.Metaspace(_SPACE, prepend_scheme="never", split=split),
        ]
    )


def keeps_every_space(spec: dict[str, Any]) -> bool:
    """Whether a tokenizer's JSON shows the work of `keep_every_space`."""
    return any(step["replacement"] == " " for step in _steps(spec["pre_tokenizer"], "Metaspace"))


def character_map(rules: Mapping[str, str], *, hide_spaces: bool) -> normalizers.Normalizer:
    """Replacement rules as SentencePiece's compiled table.

    mBART's tokenizer classes rebuild their normaliser at every load, and keep only this table.
    They then collapse runs of spaces, unless the table has already written each space as `▁`.
    """
    if hide_spaces:
        rules = {old: new.replace(" ", _SPACE) for old, new in {**rules, " ": " "}.items()}
    compiled = SentencePieceNormalizer(norm_map=sorted(r for r in rules.items() if r[0] != r[1]))
    table = NormalizerSpec.FromString(compiled.serialized_normalizer_spec()).precompiled_charsmap
    return normalizers.Precompiled(table)


def keeping_targets(base: TokenizersBackend, targets: Targets) -> TokenizersBackend:
    """The base without the normalisation that would change the targets. It keeps the rest."""
    spec = json.loads(base.backend_tokenizer.to_str())
    metaspaces = list(_steps(spec["pre_tokenizer"], "Metaspace"))
    if not metaspaces or not _loses(base, targets):
        return base
    alphabet = {*"".join(targets.words), *"".join(targets.spaces), " "}
    rules = {old: new for old, new in _rules(spec) if not alphabet.issuperset(old)}
    rules = dict.fromkeys(white_space_without(alphabet), " ") | rules
    keep_runs = EXTRA_SPACES in targets.spaces
    tokenizer = copy.deepcopy(base)
    backend = tokenizer.backend_tokenizer
    if language_codes(base):
        # The class stays, since it is what frames a text with its language.
        backend.normalizer = character_map(rules, hide_spaces=keep_runs)
        return tokenizer
    backend.normalizer = character_map(rules, hide_spaces=False)
    split = metaspaces[-1]["split"]
    if keep_runs:
        keep_every_space(backend, split=split)
    else:
        collapse = normalizers.Replace(Regex(r"\A +| +\z| +(?= )"), "")
        backend.normalizer = normalizers.Sequence([backend.normalizer, collapse])
        scheme = metaspaces[0]["prepend_scheme"]
        backend.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, prepend_scheme=scheme, split=split)
    return as_generic(tokenizer)


def as_generic(tokenizer: TokenizersBackend) -> TokenizersBackend:
    """A family's own class would put its normaliser and pre-tokenizer back at every load."""
    return TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer,
        model_input_names=tokenizer.model_input_names,
        model_max_length=tokenizer.model_max_length,
        padding_side=tokenizer.padding_side,
        chat_template=tokenizer.chat_template,
        extra_special_tokens=tokenizer.extra_special_tokens,
        **tokenizer.special_tokens_map,
    )


def _loses(base: TokenizersBackend, targets: Targets) -> bool:
    backend, text = base.backend_tokenizer, " ".join(targets.words)
    before, after = (t.replace(_SPACE, " ").split() for t in (text, normalized(backend, text)))
    if before != after:
        return True

    def decoded(text: str) -> str:
        return str(backend.decode(backend.encode(text, add_special_tokens=False).ids, False))

    return any(space not in decoded(f"a{space}a") for space in targets.spaces)


def _rules(spec: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for step in _steps(spec["normalizer"], "Precompiled"):
        table = NormalizerSpec(precompiled_charsmap=base64.b64decode(step["precompiled_charsmap"]))
        yield from SentencePieceNormalizer(normalizer_spec=table).Decompile()


def _steps(part: dict[str, Any] | None, kind: str) -> Iterator[dict[str, Any]]:
    """The steps of one type in a normaliser or pre-tokenizer, however its sequences are nested."""
    if part and part["type"] == kind:
        yield part
    elif part and part["type"] == "Sequence":
        for inner in part.get("normalizers") or part.get("pretokenizers") or ():
            yield from _steps(inner, kind)
