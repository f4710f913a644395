"""Adding the special tokens and the template that a model family expects to a trained tokenizer."""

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
_USE_LANGUAGE_CODES = ("mbart", "m2m_100")


def for_new_model(
    trained: TokenizersBackend,
    config: PreTrainedConfig,
    architecture: Architecture,
    source_code: str,
) -> TokenizersBackend:
    """The layout for a model that is built from `config`."""
    if architecture == "encoder-decoder" and config.model_type in _USE_LANGUAGE_CODES:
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
    """The trained pieces with the base model's special tokens, template and chat template."""
    roles = {
        role: str(token)
        for role, token in base.special_tokens_map.items()
        if role not in ("pad_token", "unk_token")
    }
    in_chats = [token for token in base.get_added_vocab() if token in str(base.chat_template or "")]
    single, pair = _template(base, "a"), _template(base, "a", "b")
    specials = [item.rpartition(":")[0] for item in pair if not item.startswith("$")]
    return _assemble(
        trained,
        [*roles.values(), *specials, *sorted(in_chats)],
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
    plain_unigram = spec["model"]["type"] == "Unigram" and not spec["model"]["byte_fallback"]
    if not plain_unigram or source_code not in FAIRSEQ_LANGUAGE_CODES:
        return tokenizer
    # transformers' own class lets users switch `src_lang`, but only supports plain unigram models.
    standard = MBart50Tokenizer(vocab=spec["model"]["vocab"], src_lang=source_code)
    normalizer = tokenizer.backend_tokenizer.normalizer
    if keeps_every_space(spec):
        unknown = white_space_without(dict(spec["model"]["vocab"]))
        normalizer = character_map(dict.fromkeys(unknown, " "), hide_spaces=True)
    standard.backend_tokenizer.normalizer = normalizer
    return standard


def _template(base: PreTrainedTokenizerBase, *texts: str) -> list[str]:
    """The base's special tokens around one text or two, in TemplateProcessing's notation."""
    encoded = base(*texts, return_special_tokens_mask=True, return_token_type_ids=True)
    tokens = base.convert_ids_to_tokens(encoded["input_ids"])
    slots = iter(["$A", "$B"][: len(texts)])
    items = []
    for token, special, segment in zip(
        tokens, encoded["special_tokens_mask"], encoded["token_type_ids"], strict=True
    ):
        if special:
            items.append(f"{token}:{segment}")
        elif token.endswith(texts) and (slot := next(slots, None)):
            items.append(f"{slot}:{segment}")
    return [*items, *slots]


def _assemble(
    trained: TokenizersBackend,
    appended: Sequence[str],
    single: list[str],
    pair: list[str],
    **options: Any,
) -> TokenizersBackend:
    """Renumber the vocabulary as `<s> <pad> </s> <unk>`, the trained pieces, then `appended`.

    This is fairseq's order. Every family gets it, since RoBERTa's positions rely on pad being 1.
    """
    spec = json.loads(trained.backend_tokenizer.to_str())
    model, unknown = spec["model"], trained.unk_token
    # A trained piece that is also in `appended`, such as `<mask>`, moves to the end.
    vocab = dict(model["vocab"])
    by_id = vocab if model["type"] == "Unigram" else sorted(vocab, key=vocab.__getitem__)
    pieces = [piece for piece in by_id if piece not in appended]
    order = list(dict.fromkeys([BOS, PAD, EOS, unknown, *pieces, *appended]))
    if model["type"] == "Unigram":
        model["vocab"] = [[token, vocab.get(token, 0.0)] for token in order]
        model["unk_id"] = order.index(unknown)
    else:
        model["vocab"] = {token: number for number, token in enumerate(order)}
    backend = Tokenizer.from_str(json.dumps({**spec, "added_tokens": []}))
    specials = dict.fromkeys([BOS, EOS, *appended])
    used = {item.rsplit(":", 1)[0] for item in single + pair}
    backend.post_processor = processors.TemplateProcessing(
        single=single,
        pair=pair,
        special_tokens=[(token, backend.token_to_id(token)) for token in specials if token in used],
    )
    roles = {"bos_token": BOS, "pad_token": PAD, "eos_token": EOS, "unk_token": unknown}
    tokenizer = TokenizersBackend(tokenizer_object=backend, **{**roles, **options})
    add_specials(tokenizer, specials)
    return tokenizer
