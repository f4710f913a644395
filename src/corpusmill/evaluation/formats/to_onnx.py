"""Converting an encoder's export to ONNX."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import hf, own_code, pretrained
from corpusmill.models.quiet import without_loading_reports
from corpusmill.models.runtimes.onnx_runtime import GRAPH
from corpusmill.models.types import ModelSpec
from corpusmill.objectives import Objective
from corpusmill.objectives.common.per_token import PerToken
from corpusmill.objectives.embedding import Embedding
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.limits import MAX_AUTO_LENGTH, position_limit
from corpusmill.utils.errors import InputError

_CURE = "Remove onnx from `export.formats`"
_OWN_CODE = f"export: ONNX is not for a model with Python code of its own. {_CURE}."
_METHODS_THAT_RUN_THE_MODEL = ("model_specs", "assemble", "predict", "evaluate", "logits")
# Under these names, a config has the number of layers, and lists with an entry for each.
_LAYERS, _PER_LAYER = "num_hidden_layers", ("layer_types", "attention_window")
_TRIAL_LAYERS, _TRIAL_VOCABULARY, _TRIAL_TOKENS = 2, 128, 1024
# Fused attention kernels trace to slower graphs than the plain formula.
_LOADING_OPTIONS = {"dtype": "float32", "attn_implementation": "eager"}


def check_convertible(objective: Objective, config: hf.Config, *, int8: bool) -> None:
    """Only a trial can tell, so a model with this config, but few layers, is converted."""
    _check_task(objective)
    # Without consent, transformers uses its own class even for a folder that has code.
    if getattr(config, "auto_map", None) and own_code.may_run_code(Path(config.name_or_path or "")):
        raise InputError(_OWN_CODE)
    if config.is_encoder_decoder:
        raise InputError(
            f"export: ONNX is not for an encoder-decoder such as {config.model_type}. {_CURE}, "
            "or choose an encoder such as BERT."
        )
    import torch

    from corpusmill.evaluation.formats.onnx_graph import write_graph

    longest = min(position_limit(config) or _TRIAL_TOKENS, _TRIAL_TOKENS)
    has_types = _reads_token_types(objective) and getattr(config, "type_vocab_size", 0) > 1
    for spec in objective.model_specs(config.model_type).values():
        with TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]), _converting(config):
            torch.manual_seed(0)
            model, file = _trial_model(config, spec), Path(folder, GRAPH)
            if isinstance(objective, Embedding):
                model = _with_trial_pooling(model, objective)
            write_graph(model, spec, file, token_types=has_types, longest=longest, int8=int8)


def convert(export: Path, folder: Path, *, int8: bool) -> None:
    from corpusmill.evaluation.formats.onnx_graph import write_graph

    settings = ExportConfig.read(export)
    objective = settings.objective()
    _check_task(objective)
    if own_code.exported_with_code(export):
        raise InputError(_OWN_CODE)
    config, tokenizer = pretrained.config_of(export), pretrained.load_tokenizer(export)
    longest = min(length_limit(tokenizer, config, settings.max_length), MAX_AUTO_LENGTH)
    has_types = _reads_token_types(objective) and "token_type_ids" in tokenizer("a")
    for name, spec in objective.model_specs(config.model_type).items():
        with _converting(config):
            source, file = pretrained.submodel_folder(export, name), folder / name / GRAPH
            model, _ = pretrained.load_pretrained(source, spec.auto_class, **_LOADING_OPTIONS)
            if isinstance(objective, Embedding):
                model = objective.assemble({name: model}, tokenizer).eval()
            file.parent.mkdir(exist_ok=True)
            write_graph(model, spec, file, token_types=has_types, longest=longest, int8=int8)


def _check_task(objective: Objective) -> None:
    if objective.architecture != "encoder":
        raise InputError(f"export: ONNX is only for the tasks that train an encoder. {_CURE}.")
    for name in _METHODS_THAT_RUN_THE_MODEL:
        method = getattr(objective, name, None)
        if method and not method.__module__.startswith("corpusmill.objectives."):
            raise InputError(
                f"export: The task {type(objective).__name__} has its own `{name}`, so it runs "
                f"only in torch. {_CURE}."
            )


def _reads_token_types(objective: Objective) -> bool:
    return not isinstance(objective, PerToken)


def _trial_model(config: hf.Config, spec: ModelSpec) -> hf.Model:
    """A model with random weights. Its layers are as wide as the real ones, but few."""
    config = copy.deepcopy(config)
    config.update(dict(spec.options))
    text = config.get_text_config()
    with suppress(AttributeError, NotImplementedError):  # Some families derive their depth.
        setattr(text, _LAYERS, min(getattr(text, _LAYERS), _TRIAL_LAYERS))
        for name in _PER_LAYER:
            if isinstance(values := getattr(text, name, None), list):
                setattr(text, name, values[:_TRIAL_LAYERS])
    text.vocab_size = _TRIAL_VOCABULARY
    # RoBERTa counts positions from the pad id, so a small one must stay as it is.
    pad_id = getattr(text, "pad_token_id", None) or 0
    config.pad_token_id = text.pad_token_id = pad_id if pad_id < _TRIAL_VOCABULARY else 0
    model = spec.auto_class.from_config(config, trust_remote_code=False, **_LOADING_OPTIONS)
    return model.eval()  # type: ignore[no-any-return]


def _with_trial_pooling(model: hf.Model, objective: Embedding) -> hf.Model:
    """It has no Dense layers, which would need their weights, and no vocabulary."""
    from transformers import PreTrainedTokenizerBase

    from corpusmill.models.sentence_encoder import SentenceEncoder

    conventions = replace(objective.conventions, layers=(), max_length=None)
    return cast(hf.Model, SentenceEncoder(model, PreTrainedTokenizerBase(), conventions).eval())


@contextmanager
def _converting(config: hf.Config) -> Iterator[None]:
    """Keep the libraries quiet, and report their failure as a limit of the model's family."""
    try:
        with without_loading_reports():
            yield
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # The tracer, and each family's code, raise errors of every kind.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"export: This {config.model_type} model cannot be converted to ONNX ({cause}). "
            f"{_CURE}, or choose another family, such as BERT, RoBERTa or ModernBERT."
        ) from error
