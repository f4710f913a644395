"""Finetune: prepared rows and a tokenizer become an exported model."""

from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.card import MODEL, Card, read_trained_on, write_trained_on
from corpusmill.objectives import find_objective
from corpusmill.objectives.labels import SeenLabel
from corpusmill.registry import plugin_source_digest
from corpusmill.shards.files import input_hashes
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.job import Job
from corpusmill.steps.prepared import PreparedData
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.steps.vocab import VOCAB_FILES
from corpusmill.store import Artifact, Key
from corpusmill.training import checkpoints
from corpusmill.training.child import CurveListener, train_in_child
from corpusmill.training.spec import TrainingSpec
from corpusmill.transforms import Pipe

_VERSION = 1


def learn_facts(job: Job, data: Artifact) -> dict[str, Any]:
    seen = []
    for label in data.read_json("labels.json"):
        split, number = label["origin"]
        file = job.parts[label["corpus"]][split][number].name
        seen.append(SeenLabel(label["value"], label["split"], file, label["line"]))
    base_config = job.base.config() if job.base else {}
    return find_objective(job.recipe.task).learn_facts(job.recipe, seen, base_config)


def write_card(model: Path, job: Job, data: Artifact) -> None:
    Card.write(model, job.recipe, PreparedData(data).inputs, learn_facts(job, data))


def objective_settings(job: Job, data: Artifact) -> dict[str, Any]:
    """For keys: what goes into a model's card, and the code that reads it."""
    recipe, objective = job.recipe, find_objective(job.recipe.task)
    return {
        "task": [recipe.task, objective.version, plugin_source_digest(objective)],
        "inputs": PreparedData(data).inputs,
        **learn_facts(job, data),
        "data": {
            name: {
                "languages": corpus.languages and corpus.languages.model_dump(),
                "transforms": _shipped(recipe.pipe(name)).fingerprint("fixed"),
            }
            for name, corpus in recipe.data.items()
        },
    }


def _shipped(pipe: Pipe) -> Pipe:
    return Pipe([transform for transform in pipe.transforms if transform.at_inference], pipe.corpus)


class FinetuneStep(Step):
    kind = "finetune"
    needs = ("transform", "vocab", "tokenizer")

    def __init__(self, job: Job, on_curve: CurveListener | None = None) -> None:
        super().__init__(job)
        self._on_curve = on_curve

    def key(self, inputs: Inputs) -> Key:
        recipe, model = self.recipe, self.recipe.model
        assert model is not None
        settings = {
            **objective_settings(self.job, inputs["transform"]),
            "seed": recipe.seed,
            "model": model.model_dump(exclude={"base"}),
            "train": recipe.train and recipe.train.model_dump(exclude={"checkpoint_seconds"}),
        }
        digests = {"the tokenizer": inputs["tokenizer"].digest(MODEL_TOKENIZER)}
        if self.job.base:
            digests["the base model"] = self.job.base.digest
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
        libraries = ["numpy", "tokenizers", "torch", "transformers", *["peft"] * bool(model.lora)]
        return Key(self.kind, _VERSION, settings, digests, libraries=libraries)

    def run(self, inputs: Inputs) -> tuple[Artifact, bool]:
        output, computed = super().run(inputs)
        if computed:
            # Only after the commit, so that a crash before it still finds them.
            checkpoints.discard(self.job.store.checkpoints(self.key(inputs)))
        return output, computed

    def build(self, folder: Path, inputs: Inputs) -> None:
        data = PreparedData(inputs["transform"])
        train, valid = (
            {name: [shard.path for shard in data.shards(split, name)] for name in data.corpora}
            for split in ("train", "valid")
        )
        scratch = folder.with_name("scratch")
        scratch.mkdir()
        spec = TrainingSpec(
            recipe=self.recipe,
            facts=learn_facts(self.job, inputs["transform"]),
            train=train,
            valid=valid,
            vocab=inputs["vocab"].folder if self._draws_from_vocab else None,
            tokenizer=inputs["tokenizer"].folder / MODEL_TOKENIZER,
            base=self.job.base.folder() if self.job.base else None,
            checkpoints=self.job.store.checkpoints(self.key(inputs)),
            scratch=scratch,
            output=folder,
        )
        train_in_child(spec, self._on_curve)
        write_card(folder / MODEL, self.job, inputs["transform"])
        seen = [input_hashes(s.path)[0] for s in data.shards("train") if self.recipe.train]
        seen += [read_trained_on(spec.base)] if spec.base else []
        write_trained_on(folder / MODEL, np.concatenate([np.empty(0, np.uint64), *seen]))

    @property
    def _draws_from_vocab(self) -> bool:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return bool(self.recipe.train) and any(pipe.needs_vocab for pipe in pipes)
