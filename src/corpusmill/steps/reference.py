"""The reference step: what the model that DPO starts from thinks of each pair.

It is a corpus pass, but comes after the tokenizer, because it must see the tokens that training
sees. Training then needs no second model in memory.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_128_hexdigest

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.models import own_code
from corpusmill.models.memory import free_unused_memory
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.preference import Preference
from corpusmill.objectives.preference.reference import (
    MARGINS,
    ReferenceMargins,
    token_hashes,
    write_margins,
)
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.corpus_pass import PASS_MODEL
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.store import Key
from corpusmill.tokenizer.limits import Lengths
from corpusmill.training.spec import REFERENCE, PortableSpec
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_json

if TYPE_CHECKING:
    from corpusmill.training.reference_model import ReferenceModel

_VERSION = 1
_MEAN_CHUNK_PAIRS = 512
_ORIGINS = "origins.json"


def reference_steps(job: Job) -> list["ReferenceStep"]:
    """The step, if the recipe needs it."""
    return [ReferenceStep(job)] if job.recipe.needs_reference else []


class ReferenceStep(Step):
    """A chunk is cached by its tokens, so new rows run the model on little but themselves."""

    kind = REFERENCE
    needs = ("transform", "tokenizer")

    def key(self, inputs: Inputs) -> Key:
        digests = {
            "the training rows": inputs["transform"].digest("train"),
            "the validation rows": inputs["transform"].digest("valid"),
            "the tokenizer": inputs["tokenizer"].digest(MODEL_TOKENIZER),
        }
        return self._key(self.kind, inputs, digests)

    def _key(self, kind: str, inputs: Inputs, digests: dict[str, str]) -> Key:
        recipe, model, train = self.recipe, self.recipe.model, self.recipe.train
        assert self.job.base and model and train
        settings = {
            "task": [recipe.task, recipe.objective.version],
            "model": model.model_dump(include={"quantize"}),
            "train": {"precision": train.precision},
            # The embeddings of new tokens are drawn at random.
            "seed": recipe.seed if _origins(inputs) else None,
        }
        libraries = ["numpy", "tokenizers", "torch", "transformers"]
        if model.quantize:
            libraries.append("bitsandbytes")
        digests = {**digests, PASS_MODEL: self.job.base.digest}
        return Key(kind, _VERSION, settings, digests, libraries=libraries)

    def build(self, folder: Path, inputs: Inputs) -> None:
        data = PreparedData(inputs["transform"])
        objective = Preference(infer_config(self.job, data.artifact))
        model = cache(partial(self._load, objective, folder, inputs))
        hashes, margins, done = [np.empty(0, np.uint64)], [np.empty(0)], 0
        total = data.rows["train"] + data.rows["valid"]
        try:
            with (
                own_code.consent_of(self.recipe.model),
                progress.track("Running the reference model", total) as show,
            ):
                for chunk in self._chunks(objective, inputs):
                    stored = self._margins(chunk, model, inputs)
                    hashes.append(stored.hashes)
                    margins.append(stored.margins)
                    show(done := done + len(chunk), "pairs")
        finally:
            if model.cache_info().currsize:
                model.cache_clear()
                free_unused_memory()
        write_margins(folder, np.concatenate(hashes), np.concatenate(margins))

    def _chunks(self, objective: Preference, inputs: Inputs) -> Iterator[list[Example]]:
        """A pair's own hash says whether a chunk starts at it, so other rows move no boundary."""
        folder, data = inputs["tokenizer"].fetch(MODEL_TOKENIZER), PreparedData(inputs["transform"])
        tokenizer, max_length = load_tokenizer(folder), Lengths.load(folder).max_length
        for shard in (*data.shards("train"), *data.shards("valid")):
            examples = objective.encode(read_shard(shard.path), tokenizer, None, max_length)
            starts = np.flatnonzero(token_hashes(examples) % _MEAN_CHUNK_PAIRS == 0)
            for numbers in filter(len, np.split(np.arange(len(examples)), starts)):
                yield [examples[number] for number in numbers]

    def _margins(
        self, chunk: list[Example], model: Callable[[], "ReferenceModel"], inputs: Inputs
    ) -> ReferenceMargins:
        hashes = token_hashes(chunk)
        digests = {
            "the tokens": xxh3_128_hexdigest(hashes.tobytes()),
            "the new tokens": digest_json(_origins(inputs)),
        }
        key = self._key(f"{self.kind}-chunk", inputs, digests)
        self.keep_if_interrupted([key])
        stored = self.cached_shard(
            key, lambda into: write_margins(into, hashes, model().margins(chunk))
        )
        return ReferenceMargins(stored.fetch(MARGINS))

    def _load(self, objective: Preference, folder: Path, inputs: Inputs) -> "ReferenceModel":
        from corpusmill.training.reference_model import ReferenceModel

        spec = PortableSpec(
            recipe=self.recipe,
            task_config=dict(objective.task_config),
            artifacts={name: inputs[name].name for name in self.needs},
            tokenizer_subfolder=MODEL_TOKENIZER,
            pinned_base=self.job.base,
            pinned_teacher=None,
            checkpoints_in_store=Path(),
            store_folder=self.job.store_folder,
        )
        return ReferenceModel(spec.localize(inputs, folder), objective)


def _origins(inputs: Inputs) -> str | None:
    """The digest of what the embeddings of new tokens are made from, if the tokenizer has any."""
    tokenizer, name = inputs["tokenizer"], f"{MODEL_TOKENIZER}/{_ORIGINS}"
    return tokenizer.files[name] if tokenizer.read_json(name)["parts"] else None
