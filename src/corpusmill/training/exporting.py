"""Saving a trained model as plain Hugging Face folders, and proving that they hold it."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from corpusmill.data.shards import read_shard
from corpusmill.models.layout import MODEL
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.store import link_or_copy
from corpusmill.training.batches import CorpusRows, Encoder
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.utils.errors import RunError

_ADAPTER = "adapter"
_CHECKED_EXAMPLES = 8
_USUAL_NEW_TOKENS = 256
# Merging adapters and bfloat16 round differently from the model that was trained.
_TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2, "fp16": 5e-2}


def export(trainee: TrainableModel, spec: TrainingSpec, sample: Sequence[Example]) -> None:
    folder = spec.output / MODEL
    # Loaded afresh: encoding leaves truncation settings and a language behind in a tokenizer.
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        spec.tokenizer, model_max_length=trainee.max_length
    )
    plain = {}
    for name, part in trainee.parts.items():
        if hasattr(part, "merge_and_unload"):
            _save_adapter(part, folder / _ADAPTER / name)
            part = part.merge_and_unload()
        plain[name] = part
    trainee.parts = plain
    model = trainee.assemble()
    inherited = getattr(getattr(model, "generation_config", None), "max_new_tokens", None)
    sample = [*sample, *_extreme_examples(trainee, spec)] if sample else []
    trainee.objective.prepare_export(model, sample, trainee.max_length)
    if trainee.objective.architecture != "encoder" and hasattr(model, "generation_config"):
        _complete_generation_settings(model, trainee, inherited, trained=bool(spec.recipe.train))
    for name, part in plain.items():
        part.config.use_cache = True  # Trainer turns it off, which would slow every generation.
        part.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    if last := list(plain)[-1]:
        for file in (folder / last).iterdir():
            link_or_copy(file, folder / file.name)


def _extreme_examples(trainee: TrainableModel, spec: TrainingSpec) -> Iterator[Example]:
    """Whether a reader may abstain follows from all its training rows, not from a sample."""
    if isinstance(objective := trainee.objective, QuestionAnswering):
        for shard in chain(*spec.train.values()):
            rows = objective.extreme_rows(read_shard(shard))
            yield from objective.encode(rows, trainee.tokenizer, None, trainee.max_length)


def _complete_generation_settings(
    model: Any, trainee: TrainableModel, inherited: int | None, *, trained: bool
) -> None:
    """`inherited` is the `max_new_tokens` of a base that corpusmill exported."""
    settings, end = model.generation_config, trainee.tokenizer.eos_token_id
    if inherited and trained:
        # Enough for the answers that the base learnt, and for the new ones.
        inherited = max(min(inherited, trainee.max_length - 1), settings.max_new_tokens or 0)
    usual = min(_USUAL_NEW_TOKENS, trainee.max_length - 1)
    settings.max_new_tokens = inherited or settings.max_new_tokens or usual
    settings.do_sample, settings.num_beams = False, settings.num_beams or 1
    # Targets end with the tokenizer's end token, whichever the base's settings name.
    ends = np.ravel(settings.eos_token_id if settings.eos_token_id is not None else []).tolist()
    if end is not None and end not in ends:
        settings.eos_token_id = [*ends, end] if ends else end


def _save_adapter(part: Any, folder: Path) -> None:
    config = part.peft_config["default"]
    # Neither this machine's path nor the order of a set belongs in an export.
    config.base_model_name_or_path = None
    config.target_modules = sorted(config.target_modules)
    part.config.name_or_path = part.base_model.model.name_or_path = ""
    part.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # peft's form, with nothing filled in.


def examples_to_check(encoder: Encoder, corpora: Sequence[CorpusRows]) -> list[Example]:
    return encoder.sample(corpora, 8 * _CHECKED_EXAMPLES)[::8][:_CHECKED_EXAMPLES]


@torch.no_grad()
def check_export(
    trainee: TrainableModel,
    spec: TrainingSpec,
    corpora: Sequence[CorpusRows],
    trained_losses: Sequence[float],
    precision: str,
) -> None:
    """`trained_losses` are those of the trained model on `examples_to_check`, one at a time."""
    folder, objective = spec.output / MODEL, trainee.objective
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    parts = {
        name: getattr(transformers, kind.auto_class).from_pretrained(folder / name)
        for name, kind in trainee.kinds.items()
    }
    model = objective.assemble(parts, tokenizer).eval()
    losses = []
    for example in examples_to_check(Encoder(objective, tokenizer, trainee.max_length), corpora):
        torch.manual_seed(0)
        loss = objective.loss(model, objective.collate([example], tokenizer), 0.0)
        losses.append(float(loss) / max(1, objective.loss_terms(example)))
    tolerance = _TOLERANCE[precision]
    if len(losses) != len(trained_losses) or not np.allclose(
        losses, trained_losses, rtol=tolerance, atol=tolerance
    ):
        raise RunError(
            "The export does not answer as the trained model did, so it is not kept. On the same "
            f"rows its losses are {np.round(losses, 4)}, against {np.round(trained_losses, 4)}."
        )
