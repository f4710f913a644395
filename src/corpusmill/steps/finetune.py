"""Finetune: prepared rows and a tokenizer become an exported model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import input_hashes
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.generation_settings import check_settings, record_settings, with_own_settings
from corpusmill.models.layout import MODEL, read_trained_on, write_trained_on
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.store import Artifact, Key, link_or_copy
from corpusmill.training import checkpoints
from corpusmill.training.child import CurveListener, train_in_child
from corpusmill.training.spec import TrainingSpec
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.vocab.stored import VOCAB_FILES

_VERSION = 2
# They change the weights by no more than rounding, as other hardware does.
_ONLY_SPEED_AND_MEMORY = {"checkpoint_seconds", "gradient_checkpointing", "compile"}


def infer_config(job: Job, data: Artifact) -> dict[str, Any]:
    seen = []
    for label in data.read_json("labels.json"):
        split, number = label["origin"]
        file = job.parts[label["corpus"]][split][number].name
        seen.append(SeenLabel(label["value"], label["split"], file, label["line"]))
    base_config = job.base.config() if job.base else {}
    task_config = job.recipe.objective.infer_config(job.recipe, seen, base_config)
    return {**task_config, "answering": _generation_settings(job.recipe)}


def write_export_config(model: Path, job: Job, data: Artifact) -> None:
    ExportConfig.write(model, job.recipe, PreparedData(data).inputs, infer_config(job, data))


def objective_settings(job: Job, data: Artifact) -> dict[str, Any]:
    """For keys: what goes into a model's card, and the code that reads it."""
    return {**_card_settings(job, data), **_cards(base=job.base)}


def _cards(**models: PinnedBase | None) -> dict[str, str]:
    """An export that runs as a rival or a teacher applies the transforms in its own card."""
    return {f"the {k}'s card": m.card_digest for k, m in models.items() if m and m.card_digest}


def _card_settings(job: Job, data: Artifact) -> dict[str, Any]:
    recipe, objective = job.recipe, job.recipe.objective
    return {
        "task": [recipe.task, objective.version, plugin_source_digest(objective)],
        "inputs": PreparedData(data).inputs,
        **infer_config(job, data),
        "data": {
            name: {
                "languages": corpus.languages and corpus.languages.model_dump(),
                "transforms": recipe.pipe(name).shipped().fingerprint("fixed"),
            }
            for name, corpus in recipe.data.items()
        },
    }


class FinetuneStep(Step):
    """The weights are cached on their own, so a change in how a model answers retrains nothing."""

    kind = "finetune"
    needs = ("transform", "vocab", "tokenizer")

    def __init__(self, job: Job, on_curve: CurveListener | None = None) -> None:
        super().__init__(job)
        self._on_curve = on_curve

    def key(self, inputs: Inputs) -> Key:
        key = self._whole_key(inputs)
        # The first release kept checkpoints under the whole key.
        first_release = replace(key, version=1)
        settings = {**key.settings, **_cards(teacher=self.job.teacher)}
        checkpoint_keys = self._training_key(key), first_release
        return replace(key, settings=settings, checkpoint_keys=checkpoint_keys)

    def _whole_key(self, inputs: Inputs) -> Key:
        recipe, model = self.recipe, self.recipe.model
        assert model is not None
        settings = {
            **_card_settings(self.job, inputs["transform"]),
            "seed": recipe.seed,
            "model": model.model_dump(exclude={"base": True, "teacher": {"base"}}),
            "train": recipe.train and recipe.train.model_dump(exclude=_ONLY_SPEED_AND_MEMORY),
        }
        settings["evaluate"] = settings.pop("answering")
        digests = {"the tokenizer": inputs["tokenizer"].digest(MODEL_TOKENIZER)}
        for name, pinned in {
            "the base model": self.job.base,
            "the teacher": self.job.teacher,
        }.items():
            digests |= {name: pinned.digest} if pinned else {}
        if recipe.train:
            digests["the training rows"] = inputs["transform"].digest("train")
            digests["the validation rows"] = inputs["transform"].digest("valid")
            for position, (name, corpus) in enumerate(recipe.data.items()):
                settings["data"][name] |= {
                    "position": position,
                    "weight": corpus.weight,
                    "noise": recipe.pipe(name).fingerprint("noise"),
                }
        if self._draws_from_vocab:
            digests["the vocabulary"] = inputs["vocab"].digest(*VOCAB_FILES)
        libraries = ["numpy", "tokenizers", "torch", "transformers"]
        libraries += ["peft"] * bool(model.lora) + ["bitsandbytes"] * bool(model.quantize)
        return Key(self.kind, _VERSION, settings, digests, libraries=libraries)

    def _training_key(self, whole: Key) -> Key:
        """Without what only goes into the card. The rows' digests stand for the transforms."""
        settings = {k: v for k, v in whole.settings.items() if k not in ("evaluate", "inputs")}
        settings["data"] = [
            {
                **{k: v for k, v in corpus.items() if k != "transforms"},
                # A plug-in is told the name of the corpus, and its noise may depend on that.
                "name": name if any(each["source"] for each in corpus["noise"]) else None,
            }
            for name, corpus in whole.settings["data"].items()
            if self.recipe.train and self.recipe.data[name].splits.keys() != {"test"}
        ]
        settings |= _cards(teacher=self.job.teacher)
        return replace(whole, step="weights", settings=settings)

    def build(self, folder: Path, inputs: Inputs) -> None:
        store, evaluate = self.job.store, self.recipe.evaluate
        if self.job.base and self.recipe.objective.architecture != "encoder":
            check_settings(self.job.base.folder(), evaluate.beams)
        training, earlier = self.key(inputs).checkpoint_keys
        trained = self.cached(training, lambda into: self._train(into, inputs))
        # Only after the commit, so that a crash before it still finds them.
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

    def spec(self, folder: Path, inputs: Inputs) -> TrainingSpec:
        """With this machine's paths, for an export into `folder`."""
        data = PreparedData(inputs["transform"])
        train, valid = (
            {name: [shard.path for shard in data.shards(split, name)] for name in data.corpora}
            for split in ("train", "valid")
        )
        scratch = folder.with_name("scratch")
        scratch.mkdir()
        task_config = infer_config(self.job, inputs["transform"])
        del task_config["answering"]
        base = self.job.base.folder() if self.job.base else None
        if base:
            base = with_own_settings(base, scratch / "base", trained=bool(self.recipe.train))
        return TrainingSpec(
            recipe=self.recipe,
            task_config=task_config,
            train=train,
            valid=valid,
            vocab=inputs["vocab"].folder if self._draws_from_vocab else None,
            tokenizer=inputs["tokenizer"].fetch(MODEL_TOKENIZER),
            base=base,
            teacher=self.job.teacher.folder() if self.job.teacher else None,
            checkpoints=self.job.store.checkpoints(self.key(inputs)),
            scratch=scratch,
            output=folder,
            job=self.job.model_dump(mode="json"),
            inputs={name: inputs[name].path for name in self.needs},
        )

    def _train(self, folder: Path, inputs: Inputs) -> None:
        spec, (_, earlier) = self.spec(folder, inputs), self.key(inputs).checkpoint_keys
        checkpoints.adopt(self.job.store.checkpoints(earlier), spec.checkpoints)
        train_in_child(spec, self._on_curve)

    @property
    def _draws_from_vocab(self) -> bool:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return bool(self.recipe.train) and any(pipe.needs_vocab for pipe in pipes)


def _generation_settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.evaluate.model_dump(exclude={"metric"})
