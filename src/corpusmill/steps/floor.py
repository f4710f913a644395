"""The floor step: scores the trivial answer on the same test rows as the run's model."""

from pathlib import Path

import numpy as np

from corpusmill.data.prepared import PreparedData
from corpusmill.models import own_code
from corpusmill.models.layout import MODEL
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives import Objective
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.scoring import FloorData
from corpusmill.steps.after_scoring import AfterScoringStep, sample_rows
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import export_config
from corpusmill.store import Key

_VERSION = 2
# About two million tokens. More would hardly improve a unigram model.
_COUNTED_BYTES, _COUNTED_SHARDS = 8 << 20, 16


class FloorStep(AfterScoringStep):
    """Its artifact is empty if no row was scored, or if the task has no trivial answer."""

    kind = "floor"

    def key(self, inputs: Inputs) -> Key:
        digests = {"the training rows": inputs["transform"].digest("train")}
        return self._key(_VERSION, inputs, digests)

    def build(self, folder: Path, inputs: Inputs) -> None:
        objective, results = export_config(inputs["finetune"]).objective(), self._scored(inputs)
        data = FloorData([r.input for r in results], lambda: _token_counts(objective, inputs))
        with own_code.consent_of(self.recipe.model):
            trivial = objective.trivial_answer([r.case for r in results], data) if results else None
        if trivial:
            self._write_other_answers(folder, objective, results, trivial.cases, name=trivial.name)


def _token_counts(objective: Objective, inputs: Inputs) -> np.ndarray:
    """How often each token id is a target, in a sample of the training rows."""
    tokenizer = load_tokenizer(inputs["finetune"].fetch(MODEL))
    counts = np.zeros(len(tokenizer), np.int64)
    shards = PreparedData(inputs["transform"]).shards("train")
    for sample in sample_rows(shards, max_shards=_COUNTED_SHARDS, max_bytes=_COUNTED_BYTES):
        for example in objective.encode(sample, tokenizer, None, tokenizer.model_max_length):
            ids = np.asarray(example.get("labels", example["input_ids"]), np.int64)
            np.add.at(counts, ids[ids != IGNORED], 1)
    return counts
