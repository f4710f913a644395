"""The trained pieces, laid out with the special tokens and the template that a model expects."""

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer, processors
from transformers import (
    MBart50Tokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES

from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.export import BOS, EOS, MASK, PAD, add_specials
from corpusmill.tokenizer.lossless import character_map, keeps_every_space, white_space_without
from corpusmill.tokenizer.settings import Architecture

_ENCODER_ROLES = {"cls_token": BOS, "sep_token": EOS, "mask_token": MASK}
_TAKE_LANGUAGE_CODES = ("mbart", "m2m_100")


def for_new_model(
    trained: TokenizersBackend,
    config: PreTrainedConfig,
    architecture: Architecture,
    source_code: str,
) -> TokenizersBackend:
    """The layout of the family that `config` builds."""
    if architecture == "encoder-decoder" and config.model_type in _TAKE_LANGUAGE_CODES:
        tokenizer = mbart50(trained, source_code)
    elif architecture == "encoder-decoder":
        tokenizer = _assemble(trained, [], ["$A", EOS], ["$A", EOS, "$B", EOS])
    elif architecture == "decoder":
        tokenizer = _assemble(trained, [], ["$A"], ["$A", "$B"])
    else:
        segments = ["token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else []
        tokenizer = _assemble(
            trained,
            [MASK],
            [BOS, "$A", EOS],
            [BOS, "$A", EOS, "$B:1", f"{EOS}:1"],
            model_input_names=["input_ids", *segments, "attention_mask"],
            **_ENCODER_ROLES,
        )
    tokenizer.model_max_length = length_limit(tokenizer, config, None)
    return tokenizer


def like_base(trained: TokenizersBackend, base: PreTrainedTokenizerBase) -> TokenizersBackend:
    """Our pieces inside the base's own special tokens, template and chat template."""
    roles = {
        role: str(token)
        for role, token in base.special_tokens_map.items()
        if role not in ("pad_token", "unk_token")
    }
    in_chats = [token for token in base.get_added_vocab() if token in str(base.chat_template or "")]
    single, pair = _template(base, "a"), _template(base, "a", "b")
    framing = [part.rpartition(":")[0] for part in pair if not part.startswith("$")]
    return _assemble(
        trained,
        [*roles.values(), *framing, *sorted(in_chats)],
        single,
        pair,
        model_input_names=base.model_input_names,
        model_max_length=base.model_max_length,
        padding_side=base.padding_side,
        chat_template=base.chat_template,
        **roles,
    )


def mbart50(trained: TokenizersBackend, source_code: str = "en_XX") -> TokenizersBackend:
    """`[language] text </s>`, with the 52 language codes and `<mask>` after the pieces."""
    tokenizer = _assemble(
        trained,
        list(dict.fromkeys([*FAIRSEQ_LANGUAGE_CODES, MASK, source_code])),
        [source_code, "$A", EOS],
        [source_code, "$A", "$B", EOS],
        src_lang=source_code,
        **_ENCODER_ROLES,
    )
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    model = spec["model"]
    if (
        model["type"] != "Unigram"
        or model["byte_fallback"]
        or source_code not in FAIRSEQ_LANGUAGE_CODES
    ):
        return tokenizer
    # transformers' own class lets users switch `src_lang`, but can hold only this kind of model.
    published = MBart50Tokenizer(vocab=model["vocab"], src_lang=source_code)
    normalizer = tokenizer.backend_tokenizer.normalizer
    if keeps_every_space(spec):
        unknown = white_space_without(dict(model["vocab"]))
        normalizer = character_map(dict.fromkeys(unknown, " "), hide_spaces=True)
    published.backend_tokenizer.normalizer = normalizer
    return published


def _template(base: PreTrainedTokenizerBase, *texts: str) -> list[str]:
    """How the base frames one text or two, in the notation of TemplateProcessing."""
    encoded = base(*texts, return_special_tokens_mask=True, return_token_type_ids=True)
    tokens = base.convert_ids_to_tokens(encoded["input_ids"])
    slots = iter(["$A", "$B"][: len(texts)])
    parts = []
    for token, special, segment in zip(
        tokens, encoded["special_tokens_mask"], encoded["token_type_ids"], strict=True
    ):
        if special:
            parts.append(f"{token}:{segment}")
        elif token.endswith(texts) and (slot := next(slots, None)):
            parts.append(f"{slot}:{segment}")
    return [*parts, *slots]


def _assemble(
    trained: TokenizersBackend,
    appended: Sequence[str],
    single: list[str],
    pair: list[str],
    **options: Any,
) -> TokenizersBackend:
    """`<s> <pad> </s> <unk>`, the pieces, then `appended`.

    This is fairseq's order. Every family gets it, since RoBERTa's positions rely on pad being 1.
    """
    spec = json.loads(trained.backend_tokenizer.to_str())
    model, unknown = spec["model"], trained.unk_token
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        order = list(dict.fromkeys([BOS, PAD, EOS, unknown, *_but(scores, appended), *appended]))
        model["vocab"] = [[token, scores.get(token, 0.0)] for token in order]
        model["unk_id"] = order.index(unknown)
    else:
        pieces = _but(sorted(model["vocab"], key=model["vocab"].get), appended)
        order = list(dict.fromkeys([BOS, PAD, EOS, unknown, *pieces, *appended]))
        model["vocab"] = {token: number for number, token in enumerate(order)}
    backend = Tokenizer.from_str(json.dumps({**spec, "added_tokens": []}))
    framing = dict.fromkeys([BOS, EOS, *appended])
    used = {part.rsplit(":", 1)[0] for part in single + pair}
    backend.post_processor = processors.TemplateProcessing(
        single=single,
        pair=pair,
        special_tokens=[(token, backend.token_to_id(token)) for token in framing if token in used],
    )
    roles = {"bos_token": BOS, "pad_token": PAD, "eos_token": EOS, "unk_token": unknown}
    tokenizer = TokenizersBackend(tokenizer_object=backend, **{**roles, **options})
    add_specials(tokenizer, framing)
    return tokenizer


def _but(pieces: Sequence[str] | dict[str, float], appended: Sequence[str]) -> list[str]:
    """A reserved `<mask>` moves to where the layout has it."""
    moved = set(appended)
    return [piece for piece in pieces if piece not in moved]
