"""Converting a seq2seq export for CTranslate2.

CTranslate2's loaders copy the weights. They assume each family's original checkpoint, so the start
token, the vocabulary and the positions, which training may change, are set here.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from corpusmill.models import hf, own_code, pretrained
from corpusmill.models.formats import MAX_INT8_WEIGHT
from corpusmill.models.generation_settings import GenerationSettings, settings_of
from corpusmill.models.quiet import without_loading_reports
from corpusmill.objectives import Objective
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.store import write_json
from corpusmill.tokenizer.encoding import starts_with_language
from corpusmill.utils.errors import InputError

_AUTO_CLASS = "AutoModelForSeq2SeqLM"
_CURE = "Remove ctranslate2 from `export.formats`"


class _Norms(NamedTuple):
    """Where a model like BART has layer norms, under the names that CTranslate2's loader reads."""

    normalize_before: bool
    normalize_embedding: bool


_BART_FAMILY = {
    "bart": _Norms(normalize_before=False, normalize_embedding=True),
    "mbart": _Norms(normalize_before=True, normalize_embedding=True),
    "marian": _Norms(normalize_before=False, normalize_embedding=False),
    "m2m_100": _Norms(normalize_before=True, normalize_embedding=False),
    "pegasus": _Norms(normalize_before=True, normalize_embedding=False),
}
_T5_LOADERS = {"t5": "T5Loader", "mt5": "MT5Loader", "umt5": "UMT5Loader"}
_ACTIVATIONS = (
    "gelu",
    "gelu_fast",
    "gelu_new",
    "gelu_python",
    "gelu_pytorch_tanh",
    "quick_gelu",
    "relu",
    "silu",
    "swish",
)


def check_convertible(objective: Objective, config: hf.Config, *, int8: bool) -> None:
    if not isinstance(objective, Seq2Seq):
        raise InputError(f"export: ctranslate2 is only for the task seq2seq. {_CURE}.")
    if _has_own_code(config):
        raise InputError(
            f"export: CTranslate2 cannot run a model that has Python code of its own. {_CURE}."
        )
    known = [*_T5_LOADERS, *_BART_FAMILY]
    if config.model_type not in known:
        raise InputError(
            f"export: A {config.model_type} model cannot be converted for CTranslate2. {_CURE}, "
            f"or choose a model of one of these types: {', '.join(known)}."
        )
    is_t5 = config.model_type in _T5_LOADERS
    activation = config.dense_act_fn if is_t5 else config.activation_function
    if activation not in _ACTIVATIONS:
        raise InputError(
            f"export: CTranslate2 lacks this model's activation function, {activation}. {_CURE}, "
            f"or choose a model with one of these: {', '.join(_ACTIVATIONS)}."
        )
    shares_vocabulary = getattr(config, "share_encoder_decoder_embeddings", True)
    if not shares_vocabulary and config.decoder_vocab_size != config.vocab_size:
        raise InputError(
            "export: A model with separate source and target vocabularies cannot be converted "
            f"for CTranslate2. {_CURE}."
        )


def convert(export: Path, folder: Path, *, int8: bool) -> None:
    import torch
    import transformers

    with without_loading_reports():
        tokenizer = pretrained.load_tokenizer(export)
        model, _ = pretrained.load_pretrained(export, getattr(transformers, _AUTO_CLASS))
    with torch.no_grad():
        spec = _t5_spec(model) if model.config.model_type in _T5_LOADERS else _bart_spec(model)

    tokens = _vocabulary(tokenizer, model.config.vocab_size)
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    start = tokens[GenerationSettings.of(settings_of(export)).start]
    # None makes CTranslate2 take the start token from each input's target prefix.
    spec.config.decoder_start_token = None if starts_with_language(tokenizer) else start
    # CTranslate2 appends a special token that it does not find, and the sizes then differ.
    for role in ("bos", "eos", "unk"):
        token_id = getattr(tokenizer, f"{role}_token_id")
        is_known = token_id is not None and token_id < len(tokens)
        setattr(spec.config, f"{role}_token", tokens[token_id] if is_known else start)

    spec.validate()
    if int8:
        _quantize(spec)
    else:
        spec.optimize(quantization="float32")
    # Both libraries read config.json, and each ignores the other's keys.
    config_file = folder / "config.json"
    transformers_config = json.loads(config_file.read_bytes())
    spec.save(str(folder))
    write_json(config_file, transformers_config | json.loads(config_file.read_bytes()))


def _quantize(spec: Any) -> None:
    """CTranslate2 uses all of int8's range, which overflows on a CPU without VNNI."""
    floats = {name: each.to("float32").numpy().copy() for name, each in _matrices(spec).items()}
    spec.optimize(quantization="int8")
    variables = spec.variables()
    for name, matrix in _matrices(spec).items():
        if matrix.dtype == "int8":
            scales = variables[f"{name}_scale"].array
            scales *= MAX_INT8_WEIGHT / 127
            matrix.array[:] = np.rint(floats[name] * scales[:, None])


def _matrices(spec: Any) -> dict[str, Any]:
    """A weight that repeats another is only that one's name, and is left out."""
    variables = spec.variables().items()
    return {name: each for name, each in variables if len(getattr(each, "shape", ())) == 2}


def _has_own_code(config: hf.Config) -> bool:
    """Without consent, transformers' own classes take the place of those that a base names."""
    if not type(config).__module__.startswith("transformers."):
        return True
    if not config.name_or_path:  # A new model, from `model.config`.
        return False
    base = Path(config.name_or_path)
    if not own_code.may_run_code(base):
        return False
    file = base / "tokenizer_config.json"
    has_own_tokenizer = file.is_file() and "auto_map" in json.loads(file.read_bytes())
    return has_own_tokenizer or _AUTO_CLASS in getattr(config, "auto_map", {})


def _t5_spec(model: hf.Model) -> Any:
    from ctranslate2.converters import transformers as loaders

    spec = getattr(loaders, _T5_LOADERS[model.config.model_type])().get_model_spec(model)
    spec.config.layer_norm_epsilon = model.config.layer_norm_epsilon
    return spec


def _bart_spec(model: Any) -> Any:
    """BART's loader serves the whole family.

    Marian's own loader drops the last token and starts the decoder from zeros, which is wrong
    once the pad token's embedding has been trained or tokens have been added.
    """
    import numpy as np
    from ctranslate2.converters.transformers import BartLoader

    config = model.config
    config.update(_BART_FAMILY[config.model_type]._asdict())
    if config.model_type == "m2m_100":
        for stack in (model.model.encoder, model.model.decoder):
            stack.embed_positions = _m2m_100_positions(stack.embed_positions, config)
    spec = BartLoader().get_model_spec(model)
    spec.decoder.num_heads = np.int16(config.decoder_attention_heads)
    return spec


def _m2m_100_positions(sinusoids: Any, config: hf.Config) -> Any:
    """A plain table of the positions, which M2M100 numbers from the pad id plus one."""
    import torch

    first = sinusoids.padding_idx + 1
    table = sinusoids.get_embedding(first + config.max_position_embeddings, config.d_model)
    return torch.nn.Embedding.from_pretrained(table[first:])


def _vocabulary(tokenizer: hf.Tokenizer, size: int) -> list[str]:
    """A distinct string for each embedding row, since CTranslate2 takes and gives strings.

    A row without a token of its own, such as T5's spare ones, gets a placeholder.
    """
    ids = tokenizer.get_vocab()
    # Sorted, so that the same token is chosen every time if two have one id.
    by_id = {token_id: token for token, token_id in sorted(ids.items())}
    for token_id in set(range(size)) - by_id.keys():
        placeholder = f"<unused_{token_id}>"
        while placeholder in ids:
            placeholder += "_"
        by_id[token_id] = placeholder
    return [by_id[token_id] for token_id in range(size)]
