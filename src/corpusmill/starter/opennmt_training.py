"""OpenNMT-py's vocabulary, model and training keys as sections of a recipe."""

from collections.abc import Iterator
from typing import Any

from corpusmill.starter.opennmt_config import Config
from corpusmill.starter.writing import section

_TOKENS_PER_ROW = 25
_ADAMS = ("adam", "fusedadam", "sparseadam", "adamw")


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _first(config: Config, *keys: str) -> int | None:
    values = [config.take(key, int) for key in keys]
    return next((value for value in values if value and value > 0), None)


def vocab_section(config: Config) -> str:
    shared = config.take("share_vocab", bool)
    sizes = [config.take(f"{side}_vocab_size", int) for side in ("src", "tgt")]
    min_counts = [config.take(f"{side}_words_min_frequency", int) for side in ("src", "tgt")]
    source, target = (size or 32_768 for size in sizes)
    vocab = {
        "top_k": source if shared else source + target,
        "min_freq": min(filter(None, min_counts), default=None),
        "shared": shared,
    }
    return section(
        {"vocab": _without_none(vocab)},
        "Counted from the corpora in each run. The model has one vocabulary for both sides, so "
        "without share_vocab its size is the sum of the two.",
    )


def model_sections(config: Config, task: str) -> Iterator[str]:
    """A new Transformer of the config's size, and how to train it."""
    for key in ("encoder_type", "decoder_type"):
        if config.values.get(key) in ("transformer", "transformer_lm"):
            config.take(key, str)
    heads = _first(config, "heads") or 8
    width = _first(config, "hidden_size", "rnn_size", "dec_hid_size", "dec_rnn_size") or 512
    # An RNN's width need not be a multiple of the heads.
    width += -width % heads
    inner = _first(config, "transformer_ff") or 2048
    decoder_layers = _first(config, "layers", "dec_layers") or 2
    dropout = config.take("dropout", float)
    attention_dropout = config.take("attention_dropout", float)
    if task == "seq2seq":
        shape = {
            "model_type": "bart",
            "d_model": width,
            "encoder_layers": _first(config, "layers", "enc_layers") or 2,
            "decoder_layers": decoder_layers,
            "encoder_attention_heads": heads,
            "decoder_attention_heads": heads,
            "encoder_ffn_dim": inner,
            "decoder_ffn_dim": inner,
            "dropout": dropout,
            "attention_dropout": attention_dropout,
        }
    else:
        shape = {
            "model_type": "gpt2",
            "n_embd": width,
            "n_layer": decoder_layers,
            "n_head": heads,
            "n_inner": inner,
            "resid_pdrop": dropout,
            "attn_pdrop": attention_dropout,
        }
    yield section(
        {"model": {"config": _without_none(shape)}},
        "A new Transformer of the config's size. With little data, a trained `base` does better.",
    )
    yield _train_section(config, width)


def _train_section(config: Config, width: int) -> str:
    notes = ["AdamW, with a linear warm-up and decay."]
    steps = _first(config, "train_steps")
    train: dict[str, Any] = {"steps": steps}
    if config.take("single_pass", bool):
        train = {"epochs": 1}
    warmup_steps = 4000
    if steps and (stated := _first(config, "warmup_steps")):
        warmup_steps = stated
        train["warmup"] = round(min(warmup_steps / steps, 0.5), 4)
    # OpenNMT-py's default optimizer is SGD, whose learning rate would not suit Adam.
    if config.values.get("optim") in _ADAMS:
        config.take("optim", str)
        rate = config.take("learning_rate", float)
        if rate and config.values.get("decay_method") == "noam":
            rate = float(f"{rate / (width * warmup_steps) ** 0.5:.3g}")
            config.take("decay_method", str)
            notes.append("The rate is the peak of the config's noam schedule.")
        train["learning_rate"] = rate
    if size := _first(config, "batch_size"):
        size *= (_first(config, "accum_count") or 1) * (_first(config, "world_size") or 1)
        if config.take("batch_type", str) == "tokens":
            notes.append(f"The batch was {size} tokens; {_TOKENS_PER_ROW} count as one row.")
            size = max(size // _TOKENS_PER_ROW, 1)
        train["batch_size"] = size
    train["label_smoothing"] = config.take("label_smoothing", float)
    train["weight_decay"] = config.take("weight_decay", float)
    return section({"train": _without_none(train)}, " ".join(notes))
