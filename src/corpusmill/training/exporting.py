"""Saving a trained model as plain Hugging Face folders, and checking that it reloads."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from corpusmill.data.shards import read_shard
from corpusmill.models import hf
from corpusmill.models.dtypes import float32_products, frozen_options
from corpusmill.models.layout import ADAPTER, MODEL
from corpusmill.models.pretrained import load_pretrained, load_tokenizer
from corpusmill.models.types import Module
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.objectives.token_detection import TokenDetection
from corpusmill.store import link_or_copy
from corpusmill.training.batches import CorpusRows, Encoder
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.trainable_model import TrainableModel

_CHECKED_EXAMPLES = 8
_DEFAULT_NEW_TOKENS = 256
# MLflow's client sends a file in one request, and gives up after two minutes.
_MAX_SHARD_SIZE = "2GB"


def export(
    trained: TrainableModel, spec: TrainingSpec, sample: Sequence[Example], dtype: torch.dtype
) -> None:
    folder = spec.output / MODEL
    objective, max_length = trained.objective, trained.max_length
    # The tokenizer is reloaded, because encoding leaves truncation and language settings in it.
    tokenizer = load_tokenizer(spec.tokenizer, model_max_length=max_length)
    for name, submodel in trained.parts.items():
        if hasattr(submodel, "merge_and_unload"):
            # A warm start's adapter fits only the version that it started from, not the base.
            if not spec.champion:
                _save_adapter(submodel, folder / ADAPTER / name)
            # peft adds the float32 update in place, so a 16-bit weight is rounded only once.
            trained.parts[name] = cast(Any, submodel).merge_and_unload()
    model = trained.assemble()
    tokenizer.chat_template = trained.tokenizer.chat_template  # `assemble` may add tools to it.
    inherited = getattr(getattr(model, "generation_config", None), "max_new_tokens", None)
    examples = list(sample)
    if sample:
        for rows in objective.extreme_rows(map(read_shard, chain(*spec.train.values()))):
            examples += objective.encode(rows, trained.tokenizer, None, max_length)
    objective.prepare_export(model, examples, max_length)
    if objective.architecture != "encoder" and hasattr(model, "generation_config"):
        _complete_generation_settings(model, trained, inherited, fine_tuned=bool(spec.recipe.train))
    for name, submodel in trained.parts.items():
        # Without it, every generation would be slow.
        submodel.config.get_text_config().use_cache = True
        if dtype != torch.float32:
            _round_weights(submodel, dtype)
        submodel.save_pretrained(folder / name, max_shard_size=_MAX_SHARD_SIZE)
        tokenizer.save_pretrained(folder / name)
    objective.write_files(folder, spec.base, trained.last.model.config, max_length)
    # Of several models, the last is also linked at the top, so that it can serve as a base.
    if last := list(trained.parts)[-1]:
        for file in (folder / last).iterdir():
            link_or_copy(file, folder / file.name)


def _round_weights(model: hf.Model, dtype: torch.dtype) -> None:
    """Unlike `model.to`, this spares the layers that transformers always loads in float32."""
    spared = model._get_dtype_plan(dtype)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and not any(re.search(layer, name) for layer in spared):
            tensor.data = tensor.data.to(dtype)
    for name in model.config.sub_configs:
        if config := getattr(model.config, name):
            config.dtype = dtype


def _complete_generation_settings(
    model: hf.Model, trained: TrainableModel, inherited: int | None, *, fine_tuned: bool
) -> None:
    """`inherited` is the `max_new_tokens` of a base that corpusmill exported."""
    settings, end = model.generation_config, trained.tokenizer.eos_token_id
    if inherited and fine_tuned:
        # The limit must cover both the base's training targets and the new ones.
        inherited = max(min(inherited, trained.max_length - 1), settings.max_new_tokens or 0)
    default = min(_DEFAULT_NEW_TOKENS, trained.max_length - 1)
    settings.max_new_tokens = inherited or settings.max_new_tokens or default
    settings.do_sample, settings.num_beams = False, settings.num_beams or 1
    # Targets end with the tokenizer's end token, even if the base's settings name another.
    ends = np.ravel(settings.eos_token_id if settings.eos_token_id is not None else []).tolist()
    if end is not None and end not in ends:
        settings.eos_token_id = [*ends, end] if ends else end


def _save_adapter(peft_model: Any, folder: Path) -> None:
    config = peft_model.peft_config["default"]
    # Local paths and the order of a set would make equal exports differ.
    config.base_model_name_or_path = None
    config.target_modules = sorted(config.target_modules)
    loaded_from = peft_model.config.name_or_path
    peft_model.config.name_or_path = peft_model.base_model.model.name_or_path = ""
    peft_model.save_pretrained(folder, save_embedding_layers=False)
    peft_model.config.name_or_path = loaded_from
    (folder / "README.md").unlink(missing_ok=True)  # peft writes an empty model card template.


def batches_to_check(encoder: Encoder, corpora: Sequence[CorpusRows]) -> list[list[Example]]:
    examples = encoder.sample(corpora, 8 * _CHECKED_EXAMPLES)[::8][:_CHECKED_EXAMPLES]
    if isinstance(encoder.objective, TokenDetection):
        examples = encoder.objective.with_fixed_samples(examples)
    # Alone, an example without negatives has a loss of 0, whatever the weights are.
    if isinstance(encoder.objective, InBatchObjective):
        return [examples]
    return [[example] for example in examples]


@torch.no_grad()
def exported_losses(
    trained: TrainableModel, spec: TrainingSpec, corpora: Sequence[CorpusRows], device: torch.device
) -> list[float]:
    """Load the export as scoring will, and compute its losses on `batches_to_check`."""
    folder, objective = spec.output / MODEL, trained.objective
    tokenizer = load_tokenizer(folder)
    options = frozen_options(folder, device)
    models = {
        name: load_pretrained(folder / name, model_spec.auto_class, **options)[0]
        for name, model_spec in trained.model_specs.items()
    }
    model = cast(Module, objective.assemble(models, tokenizer)).to(device).eval()
    losses = []
    for examples in batches_to_check(Encoder(objective, tokenizer, trained.max_length), corpora):
        torch.manual_seed(0)
        batch = {k: v.to(device) for k, v in objective.collate(examples, tokenizer).items()}
        with float32_products(model):
            loss = objective.loss(model, batch, 0.0)
        losses.append(float(loss) / max(1, sum(map(objective.loss_terms, examples))))
    return losses
