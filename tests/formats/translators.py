"""Tiny seq2seq exports of each family, with random weights under which outputs vary."""

import io
import random
import string
from collections.abc import Callable
from typing import NamedTuple

import sentencepiece
import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.store import write_json
from corpusmill.tokenizer.encoding import language_codes

LETTERS = "▁" + string.ascii_lowercase
FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# The two stacks differ, and T5's heads together are wider than its model.
T5 = {"d_model": 32, "d_kv": 12, "d_ff": 48, "num_layers": 2, "num_decoder_layers": 1}
T5 |= {"num_heads": 4, "decoder_start_token_id": 0}
BART = {"d_model": 32, "max_position_embeddings": 40, "encoder_layers": 2, "decoder_layers": 1}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4}
BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 40}


def random_texts(count):
    draw = random.Random(0)

    def word():
        return "".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 5)))

    return [" ".join(word() for _ in range(draw.randint(1, 11))) for _ in range(count)]


def _numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def _pieces(specials):
    return [(special, 0.0) for special in specials] + [(letter, -5.0) for letter in LETTERS]


def _sentencepiece_files(folder, tokens):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(50)),
        model_writer=model,
        model_type="char",
        minloglevel=2,
    )
    (folder / "letters.model").write_bytes(model.getvalue())
    write_json(folder / "letters.json", _numbered(tokens))
    return str(folder / "letters.model"), str(folder / "letters.json")


def t5_tokenizer(folder):
    return transformers.T5Tokenizer(vocab=_pieces(["<pad>", "</s>", "<unk>"]), extra_ids=0)


def bart_tokenizer(folder):
    tokens = [*FAIRSEQ_SPECIALS, "<mask>", "Ġ", *string.ascii_lowercase]
    return transformers.BartTokenizer(_numbered(tokens), merges=[])


def mbart50_tokenizer(folder):
    return transformers.MBart50Tokenizer(vocab=_pieces(FAIRSEQ_SPECIALS))


def mbart25_tokenizer(folder):
    return transformers.MBartTokenizer(vocab=_pieces(FAIRSEQ_SPECIALS))


def marian_tokenizer(folder):
    model, vocabulary = _sentencepiece_files(folder, ["</s>", "<unk>", *LETTERS, "<pad>"])
    return transformers.MarianTokenizer(model, model, vocabulary)


def m2m100_tokenizer(folder):
    model, vocabulary = _sentencepiece_files(folder, [*FAIRSEQ_SPECIALS, *LETTERS])
    tokenizer = transformers.M2M100Tokenizer(vocabulary, model)
    codes = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    tokenizer.add_tokens(codes, special_tokens=True)
    return tokenizer


def nllb_tokenizer(folder):
    return transformers.NllbTokenizer(_numbered([*FAIRSEQ_SPECIALS, *LETTERS]))


def pegasus_tokenizer(folder):
    specials = ["<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk>"]
    return transformers.PegasusTokenizer(vocab=_pieces(specials))


class Family(NamedTuple):
    model_type: str
    config: dict
    tokenizer: Callable
    generation: dict | None = None
    languages: tuple[str, str] | None = None
    has_own_head: bool = False


_FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_SCALED = BART | {"scale_embedding": True}
_MARIAN_PAD = len(LETTERS) + 2
FAMILIES = {
    "t5": Family("t5", T5 | {"layer_norm_epsilon": 0.1}, t5_tokenizer, {"eos_token_id": [1, 7]}),
    "flan-t5": Family("t5", _FLAN, t5_tokenizer, has_own_head=True),
    "mt5": Family("mt5", T5, t5_tokenizer, has_own_head=True),
    "umt5": Family("umt5", T5, t5_tokenizer),
    "bart": Family("bart", BART, bart_tokenizer, {"forced_bos_token_id": 0}),
    "mbart-50": Family(
        "mbart",
        _SCALED | {"decoder_start_token_id": 2},
        mbart50_tokenizer,
        languages=("en_XX", "ro_RO"),
    ),
    "mbart-25": Family("mbart", BART, mbart25_tokenizer, languages=("en_XX", "ro_RO")),
    "marian": Family(
        "marian",
        _SCALED | {"decoder_start_token_id": _MARIAN_PAD, "activation_function": "swish"},
        marian_tokenizer,
        {"bad_words_ids": [[_MARIAN_PAD]]},
    ),
    "m2m100": Family("m2m_100", BART, m2m100_tokenizer, languages=("de", "fr")),
    "nllb": Family("m2m_100", BART, nllb_tokenizer, languages=("deu_Latn", "fra_Latn")),
    # Its positions start after the pad id, which is 0 in this tokenizer and 1 in the published one.
    "m2m100-pad-0": Family("m2m_100", BART | {"decoder_start_token_id": 1}, t5_tokenizer),
    "pegasus": Family("pegasus", _SCALED, pegasus_tokenizer),
}


@torch.no_grad()
def _random_model(family, tokenizer):
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    # T5's embeddings have spare rows, for which the tokenizer has no token.
    size = max(tokenizer.get_vocab().values()) + (4 if "t5" in family.model_type else 1)
    config = transformers.AutoConfig.for_model(
        family.model_type, vocab_size=size, **ids, **family.config
    )
    transformers.set_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if family.has_own_head:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(1 if "norm.weight" in name or "embedding.weight" in name else 0, 0.05)
        elif weight.requires_grad:
            # Strong cross-attention makes the output depend on the input.
            weight.normal_(0, 0.6 if "encoder_attn" in name else 0.25)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.3)
        # The language codes outnumber the letters, and would not show in an answer.
        model.final_logits_bias[0, list(language_codes(tokenizer).values())] -= 20
    return model


def save_translator(folder, name, dtype=torch.float32):
    """Returns the export, which is a sub-folder."""
    family, export = FAMILIES[name], folder / "torch"
    tokenizer = family.tokenizer(folder)
    model = _random_model(family, tokenizer)
    model.generation_config.update(max_new_tokens=12, **family.generation or {})
    model.to(dtype).save_pretrained(export)
    tokenizer.save_pretrained(export)
    languages = family.languages and dict(zip(("source", "target"), family.languages, strict=True))
    config = {"format": 1, "task": "seq2seq", "inputs": ["source"], "facts": {}, "max_length": 40}
    config["corpora"] = {"pairs": {"transforms": [], "languages": languages}}
    write_json(export / EXPORT_CONFIG, config)
    return export
