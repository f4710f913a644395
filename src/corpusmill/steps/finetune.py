"""The finetune step: train a model on the prepared rows, and export it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.config.settings import Settings
from corpusmill.corpora.tagging.span_rows import FROM_SPANS
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import input_hashes
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.generation_settings import check_settings, record_settings
from corpusmill.models.layout import MODEL, read_trained_on, write_trained_on
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps import calibration
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.class_weights import with_class_weights
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.store import Artifact, Key, link_or_copy
from corpusmill.training import checkpoints
from corpusmill.training.child import CurveListener, train_in_child
from corpusmill.training.spec import PortableSpec
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.vocab.stored import VOCAB_FILES

_VERSION = 2
_16_BITS = ("bfloat16", "float16")
# These stay out of the key: like other hardware, they change the weights only by rounding.
_ONLY_SPEED_AND_MEMORY = {"checkpoint_seconds", "gradient_checkpointing", "compile"}
# A setting that is None stays out of the key, so adding one retrains no model. These are the
# exceptions, because stored keys already hold them. Do not extend the list.
_IN_KEY_EVEN_IF_NONE = {
    *("config", "lora", "modules", "quantize", "teacher", "max_length", "stride"),
    *("epochs", "steps", "learning_rate", "batch_size", "merge", "early_stopping"),
}


def infer_config(job: Job, data: Artifact) -> dict[str, Any]:
    """The task config, such as the label names, inferred from the recipe and the data."""
    seen = []
    for label in data.read_json("labels.json"):
        split, number = label["origin"]
        file = job.parts[label["corpus"]][split][number]
        where = file.name, label["line"], file.unit, label.get("id")
        seen.append(SeenLabel(label["value"], label["split"], *where))
    base_config = job.base.config() if job.base else {}
    task_config = job.recipe.objective.infer_config(job.recipe, seen, base_config)
    if _is_from_spans(data):
        task_config["from_spans"] = True
    return {**task_config, "answering": _generation_settings(job.recipe)}


def _is_from_spans(data: Artifact) -> bool:
    """Whether a corpus marks entities by character offsets. Test files count only if alone."""
    by_split = [corpus["files"] for corpus in data.read_json("report.json")["corpora"].values()]
    files = [file for each in by_split for file in each.get("train", ())]
    files = files or [file for each in by_split for file in each.get("test", ())]
    return any(FROM_SPANS in file.get("changed", ()) for file in files)


def write_export_config(model: Path, job: Job, data: Artifact) -> None:
    ExportConfig.write(model, job.recipe, PreparedData(data).inputs, infer_config(job, data))


def objective_settings(job: Job, data: Artifact) -> dict[str, Any]:
    """For cache keys: the contents of the export config, and the version of the task's code."""
    return {**_export_settings(job, data), **_export_config_digests(base=job.base)}


def _export_config_digests(**models: PinnedBase | None) -> dict[str, str]:
    """For cache keys: as a rival or a teacher, an export applies its own config's transforms."""
    return {
        f"the {role}'s card": model.card_digest
        for role, model in models.items()
        if model and model.card_digest
    }


def _export_settings(job: Job, data: Artifact) -> dict[str, Any]:
    recipe, objective = job.recipe, job.recipe.objective
    return {
        "task": [recipe.task, objective.version, plugin_source_digest(objective)],
        "inputs": PreparedData(data).inputs,
        **infer_config(job, data),
        "data": {
            name: {
                "languages": corpus.languages and corpus.languages.model_dump(),
                "transforms": recipe.pipe(name).for_inference().fingerprint("fixed"),
            }
            for name, corpus in recipe.data.items()
        },
    }


def _key_settings(section: Settings, exclude: Collection[str]) -> dict[str, Any]:
    return {
        name: _key_settings(value, exclude) if isinstance(value, Settings) else value
        for name, value in section
        if name not in exclude and (value is not None or name in _IN_KEY_EVEN_IF_NONE)
    }


class FinetuneStep(Step):
    """The weights are cached separately, so changing generation settings retrains nothing."""

    kind = "finetune"
    needs = ("transform", "vocab", "tokenizer")

    def __init__(self, job: Job, on_curve: CurveListener | None = None) -> None:
        super().__init__(job)
        self._on_curve = on_curve

    def key(self, inputs: Inputs) -> Key:
        key = self._full_key(inputs)
        # The first release kept checkpoints under the full key.
        first_release = replace(key, version=1)
        settings = {**key.settings, **_export_config_digests(teacher=self.job.teacher)}
        checkpoint_keys = self._training_key(key), first_release
        key = replace(key, settings=settings, checkpoint_keys=checkpoint_keys)
        return calibration.with_calibration(key, self.job, inputs["transform"])

    def _full_key(self, inputs: Inputs) -> Key:
        recipe, model = self.recipe, self.recipe.model
        assert model is not None
        settings = {
            **_export_settings(self.job, inputs["transform"]),
            "seed": recipe.seed,
            # The base's digest stands for its name and revision.
            "model": _key_settings(model, exclude={"base", "revision"}),
            "train": recipe.train and _key_settings(recipe.train, exclude=_ONLY_SPEED_AND_MEMORY),
        }
        settings["evaluate"] = settings.pop("answering")
        digests = {"the tokenizer": inputs["tokenizer"].digest(MODEL_TOKENIZER)}
        if self.job.base:
            digests["the base model"] = self.job.base.digest
            # Only a 16-bit base adds this, so that the keys of float32 exports stay as they are.
            config = self.job.base.config()
            config = (config.get("text_config") or {}) | config
            if (dtype := config.get("dtype") or config.get("torch_dtype")) in _16_BITS:
                settings["the export's dtype"] = dtype
        if self.job.teacher:
            digests["the teacher"] = self.job.teacher.digest
        if recipe.train:
            digests["the training rows"] = inputs["transform"].digest("train")
            digests["the validation rows"] = inputs["transform"].digest("valid")
            for position, (name, corpus) in enumerate(recipe.data.items()):
                settings["data"][name] |= {
                    "position": position,
                    "weight": corpus.weight,
                    "noise": recipe.pipe(name).fingerprint("noise"),
                }
        if self._noise_needs_vocab:
            digests["the vocabulary"] = inputs["vocab"].digest(*VOCAB_FILES)
        libraries = ["numpy", "tokenizers", "torch", "transformers"]
        if model.lora:
            libraries.append("peft")
        if model.quantize:
            libraries.append("bitsandbytes")
        return Key(self.kind, _VERSION, settings, digests, libraries=libraries)

    def _training_key(self, full: Key) -> Key:
        """The key of the weights. The rows' digests already cover the fixed transforms."""
        settings = {k: v for k, v in full.settings.items() if k not in ("evaluate", "inputs")}
        settings["data"] = [
            {
                **{k: v for k, v in corpus.items() if k != "transforms"},
                # A plug-in is told the name of the corpus, and its noise may depend on that.
                "name": name if any(each["source"] for each in corpus["noise"]) else None,
            }
            for name, corpus in full.settings["data"].items()
            if self.recipe.train and self.recipe.data[name].splits.keys() != {"test"}
        ]
        settings |= _export_config_digests(teacher=self.job.teacher)
        return replace(full, step="weights", settings=settings)

    def build(self, folder: Path, inputs: Inputs) -> None:
        store, evaluate = self.job.store, self.recipe.evaluate
        if self.job.base and self.recipe.objective.architecture != "encoder":
            check_settings(self.job.base.folder(), evaluate.beams)
        calibration.check_enough_inputs(self.job, inputs["transform"])
        training, earlier = self.key(inputs).checkpoint_keys
        trained = self.cached(training, lambda into: self._train(into, inputs))
        # Checkpoints are deleted only after the commit, so a crash before it can still resume.
        for key in (training, earlier):
            checkpoints.discard(store.checkpoints(key))
        for name in trained.files:
            link_or_copy(trained.folder / name, folder / name)
        record_settings(folder / MODEL, evaluate.beams, evaluate.max_new_tokens)
        write_export_config(folder / MODEL, self.job, inputs["transform"])
        shards = PreparedData(inputs["transform"]).shards("train") if self.recipe.train else []
        seen = [input_hashes(shard.path)[0] for shard in shards]
        seen += [read_trained_on(m.folder()) for m in (self.job.base, self.job.teacher) if m]
        write_trained_on(folder / MODEL, np.concatenate([np.empty(0, np.uint64), *seen]))
        calibration.calibrate(folder / MODEL, self.job, inputs["transform"])

    def check(self, output: Artifact) -> None:
        calibration.report_calibration(output)

    def _train(self, folder: Path, inputs: Inputs) -> None:
        job, store = self.job, self.job.store
        training, earlier = map(store.checkpoints, self.key(inputs).checkpoint_keys)
        artifacts = {name: inputs[name] for name in ("transform", "tokenizer")}
        if self._noise_needs_vocab:
            artifacts["vocab"] = inputs["vocab"]
        task_config = infer_config(job, inputs["transform"])
        del task_config["answering"]
        spec = PortableSpec(
            recipe=self.recipe,
            task_config=with_class_weights(task_config, self.recipe, inputs["transform"]),
            artifacts={step: artifact.name for step, artifact in artifacts.items()},
            tokenizer_subfolder=MODEL_TOKENIZER,
            pinned_base=job.base,
            pinned_teacher=job.teacher,
            checkpoints_in_store=training.relative_to(store.root),
            store_folder=job.store_folder,
        )
        checkpoints.migrate(earlier, training)
        train_in_child(spec.localize(artifacts, folder), self._on_curve)

    @property
    def _noise_needs_vocab(self) -> bool:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return bool(self.recipe.train) and any(pipe.needs_vocab for pipe in pipes)


def _generation_settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.evaluate.model_dump(include={"beams", "max_new_tokens", "answer_pattern"})
