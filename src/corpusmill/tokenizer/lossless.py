"""Making SentencePiece-style tokenizers lossless, so that decoding restores the exact input."""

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
    """The white-space characters that are not in `pieces`. Callers map them to a plain space."""
    return [character for character in _WHITE_SPACE if character not in pieces]


def keep_every_space(backend: Tokenizer, *, split: bool) -> None:
    """Add one `▁` at the start of a text, even before a space, and none after a special token."""
    # Metaspace adds no prefix to a text that starts with a space, so replace spaces first.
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
    """Whether `keep_every_space` was applied to the tokenizer with this JSON description."""
    return any(step["replacement"] == " " for step in _steps(spec["pre_tokenizer"], "Metaspace"))


def character_map(rules: Mapping[str, str], *, hide_spaces: bool) -> normalizers.Normalizer:
    """Compile replacement rules to SentencePiece's normalisation table.

    mBART's tokenizer classes rebuild their normaliser on loading, and keep only this table. They
    also collapse repeated spaces, which `hide_spaces` prevents by mapping each space to `▁`.
    """
    if hide_spaces:
        rules = {old: new.replace(" ", _SPACE) for old, new in {**rules, " ": " "}.items()}
    compiled = SentencePieceNormalizer(norm_map=sorted(r for r in rules.items() if r[0] != r[1]))
    table = NormalizerSpec.FromString(compiled.serialized_normalizer_spec()).precompiled_charsmap
    return normalizers.Precompiled(table)


def preserve_targets(base: TokenizersBackend, targets: Targets) -> TokenizersBackend:
    """The base tokenizer without those normalisation rules that would change the targets."""
    spec = json.loads(base.backend_tokenizer.to_str())
    metaspaces = list(_steps(spec["pre_tokenizer"], "Metaspace"))
    if not metaspaces or not _changes_targets(base, targets):
        return base
    alphabet = {*"".join(targets.words), *"".join(targets.spaces), " "}
    rules = {old: new for old, new in _rules(spec) if not alphabet.issuperset(old)}
    rules = dict.fromkeys(white_space_without(alphabet), " ") | rules
    keep_runs = EXTRA_SPACES in targets.spaces
    tokenizer = copy.deepcopy(base)
    backend = tokenizer.backend_tokenizer
    if language_codes(base):
        # Keep the tokenizer's class, because that is what adds the language codes.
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
    """Drop the model-specific class, which would reset normaliser and pre-tokenizer on loading."""
    return TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer,
        model_input_names=tokenizer.model_input_names,
        model_max_length=tokenizer.model_max_length,
        padding_side=tokenizer.padding_side,
        chat_template=tokenizer.chat_template,
        extra_special_tokens=tokenizer.extra_special_tokens,
        **tokenizer.special_tokens_map,
    )


def _changes_targets(base: TokenizersBackend, targets: Targets) -> bool:
    backend, text = base.backend_tokenizer, " ".join(targets.words)
    before, after = (t.replace(_SPACE, " ").split() for t in (text, normalized(backend, text)))
    encoded = {s: backend.encode(f"a{s}a", add_special_tokens=False).ids for s in targets.spaces}
    return before != after or any(s not in backend.decode(ids, False) for s, ids in encoded.items())


def _rules(spec: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for step in _steps(spec["normalizer"], "Precompiled"):
        table = NormalizerSpec(precompiled_charsmap=base64.b64decode(step["precompiled_charsmap"]))
        yield from SentencePieceNormalizer(normalizer_spec=table).Decompile()


def _steps(component: dict[str, Any] | None, kind: str) -> Iterator[dict[str, Any]]:
    """The steps of one type in a normaliser or pre-tokenizer, however its sequences are nested."""
    if component and component["type"] == kind:
        yield component
    elif component and component["type"] == "Sequence":
        for inner in component.get("normalizers") or component.get("pretokenizers") or ():
            yield from _steps(inner, kind)
