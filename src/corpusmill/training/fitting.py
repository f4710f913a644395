"""From a training spec to an exported model."""

import math
import threading
import time
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoTokenizer, PrinterCallback, TrainingArguments

from corpusmill.card import MODEL
from corpusmill.devices import choose_device, trains_in_bfloat16
from corpusmill.errors import InputError
from corpusmill.objectives import Objective, find_objective
from corpusmill.recipe.sections import Lora, Model, Train
from corpusmill.store import Artifact, write_json
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.models import load_model, lora_token_options
from corpusmill.training import checkpoints
from corpusmill.training.batches import Batches, CorpusRows, Encoder
from corpusmill.training.new_rows import NewRowBoost
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.trainer import BatchTrainer, Report, Supervisor, curve_point
from corpusmill.vocab import Vocab

_ADAPTER_RATE = 2e-3
_NEW_MODEL_RATE = 1e-3
_VALID_ROWS = 512
_EXPORT_SAMPLE_ROWS = 5000
_LOSS_POINTS = 100
_VALID_POINTS = 5


class StoppedError(Exception):
    """Training was asked to stop, and has left a checkpoint."""


def fit(spec: TrainingSpec, stop: threading.Event, report: Report) -> None:
    recipe, settings = spec.recipe, spec.recipe.model
    assert settings is not None
    transformers.set_seed(recipe.seed)
    objective = find_objective(recipe.task)(spec.facts)
    tokenizer = AutoTokenizer.from_pretrained(spec.tokenizer)
    model: Any
    part = objective.parts("")[""]
    model, new_ids = load_model(
        getattr(transformers, part.auto_class),
        spec.tokenizer,
        base=spec.base,
        config=settings.config,
        **part.options,
    )
    encoder = Encoder(
        objective, tokenizer, length_limit(tokenizer, model.config, settings.max_length)
    )
    corpora = _open_corpora(spec, spec.train)
    summary: dict[str, Any] = {"curve": []}
    sample = []
    if recipe.train:
        rate = recipe.train.learning_rate or _default_rate(objective, settings, model.config)
        if settings.lora:
            model = _add_adapters(model, settings.lora, objective, new_ids)
        summary = _train(model, new_ids, spec, recipe.train, rate, corpora, encoder, stop, report)
        if settings.lora:
            model = model.merge_and_unload()
        sample = encoder.sample(list(corpora.values()), _EXPORT_SAMPLE_ROWS)
    objective.prepare_export(model, sample, encoder.max_length)
    model.config.use_cache = True  # Trainer turns it off, which would slow every generation.
    model.save_pretrained(spec.output / MODEL)
    # Loaded afresh: encoding leaves truncation settings and a language behind in a tokenizer.
    exported = AutoTokenizer.from_pretrained(spec.tokenizer, model_max_length=encoder.max_length)
    exported.save_pretrained(spec.output / MODEL)
    write_json(spec.output / "training.json", summary)


def _open_corpora(spec: TrainingSpec, shards: dict[str, list[Path]]) -> dict[str, CorpusRows]:
    vocab = _load_vocab(spec.vocab) if spec.vocab else None
    return {
        name: CorpusRows(paths, spec.recipe.pipe(name, vocab), spec.recipe.data[name].languages)
        for name, paths in shards.items()
        if paths
    }


def _load_vocab(folder: Path) -> Vocab:
    from corpusmill.steps.vocab import load_vocab

    return load_vocab(Artifact.open(folder))


def _default_rate(objective: Objective, settings: Model, config: Any) -> float:
    if settings.config:
        return _NEW_MODEL_RATE
    tuning = objective.default_learning_rate(config)
    return min(_ADAPTER_RATE, 10 * tuning) if settings.lora else tuning


def _add_adapters(model: Any, lora: Lora, objective: Objective, new_ids: list[int]) -> Any:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type=objective.parts("")[""].peft_task,
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=lora.modules or "all-linear",
        **lora_token_options(model, new_ids),
    )
    try:
        return get_peft_model(model, config)
    except ValueError as error:
        raise InputError(
            "model.lora.modules: These name no layer that LoRA can adapt. Use the last part of a "
            "layer's name, such as q or query, or leave the key out for all linear layers."
        ) from error


def _train(
    model: Any,
    new_ids: list[int],
    spec: TrainingSpec,
    train: Train,
    rate: float,
    corpora: dict[str, CorpusRows],
    encoder: Encoder,
    stop: threading.Event,
    report: Report,
) -> dict[str, Any]:
    weights = [spec.recipe.data[name].weight for name in corpora]
    batches = Batches(
        list(corpora.values()),
        [weight or 1 for weight in weights] if any(weights) else None,
        encoder,
        batch_size=train.batch_size,
        seed=spec.recipe.seed,
    )
    epochs = train.epochs or encoder.objective.default_epochs(batches.steps_per_epoch)
    steps = train.steps or math.ceil(epochs * batches.steps_per_epoch)
    valid = encoder.sample(list(_open_corpora(spec, spec.valid).values()), _VALID_ROWS)
    trainer = BatchTrainer(
        model=model,
        args=_arguments(spec, train, steps, rate, validate=bool(valid)),
        callbacks=[
            NewRowBoost(model, new_ids),
            Supervisor(spec.checkpoints, train.checkpoint_seconds, stop, report),
        ],
        batches=batches,
        valid=valid,
        encoder=encoder,
        smoothing=train.label_smoothing,
        report=report,
    )
    trainer.remove_callback(PrinterCallback)
    checkpoint, done = checkpoints.newest_whole(spec.checkpoints) or (None, 0)
    report("start", steps=steps, done=done, device=choose_device())
    started = time.monotonic()
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    if trainer.state.global_step < steps:
        raise StoppedError
    return {
        "steps": steps,
        "epochs": round(steps / batches.steps_per_epoch, 2),
        "learning_rate": rate,
        "trainable_weights": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "device": choose_device(),
        "precision": "bf16" if trainer.args.bf16 else "fp32",
        "resumed_from_step": done,
        "seconds": round(time.monotonic() - started, 1),
        "curve": [
            {"step": entry["step"], "values": values}
            for entry in trainer.state.log_history
            if (values := curve_point(entry))
        ],
    }


def _arguments(
    spec: TrainingSpec, train: Train, steps: int, rate: float, *, validate: bool
) -> TrainingArguments:
    arguments = TrainingArguments(
        output_dir=str(spec.scratch),
        seed=spec.recipe.seed,
        max_steps=steps,
        learning_rate=rate,
        warmup_steps=int(train.warmup * steps),
        weight_decay=train.weight_decay,
        optim="adamw_torch_fused",
        use_cpu=choose_device() == "cpu",
        bf16=trains_in_bfloat16(),
        logging_steps=math.ceil(steps / _LOSS_POINTS),
        logging_nan_inf_filter=False,
        eval_strategy="steps" if validate else "no",
        eval_steps=math.ceil(steps / _VALID_POINTS),
        save_strategy="no",
        ignore_data_skip=True,
        disable_tqdm=True,
        report_to="none",
    )
    # With several GPUs in sight, Trainer would wrap the model in DataParallel.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments
