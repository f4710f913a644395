"""The finetune step: train a model on the prepared rows, and export it."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpusmill.config.settings import Settings
from corpusmill.corpora.tagging.span_rows import FROM_SPANS
from corpusmill.data.prepared import PreparedData
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.generation_settings import check_settings, record_settings
from corpusmill.models.layout import MODEL
from corpusmill.objectives.common.base import CONVENTIONS
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps import calibration, provenance, summarising
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.champion_pinning import remember_champion
from corpusmill.steps.class_weights import with_class_weights
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.steps.warm_settings import NOT_IN_THE_WEIGHTS
from corpusmill.steps.warm_start import Start, start_by_data, start_by_settings
from corpusmill.store import Artifact, Key, link_or_copy
from corpusmill.store.artifact import MANIFEST
from corpusmill.training import checkpoints
from corpusmill.training.child import CurveListener, train_in_child
from corpusmill.training.spec import REFERENCE, PortableSpec
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.vocab.stored import VOCAB_FILES

logger = logging.getLogger(__name__)

STARTS_FROM = "the version that it starts from"
"""The label of the champion in the keys of a warm start."""
_VERSION = 2
_16_BITS = ("bfloat16", "float16")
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
    if job.base and job.recipe.objective.reads_conventions:
        base_config[CONVENTIONS] = job.base.conventions()
    task_config = job.recipe.objective.infer_config(job.recipe, seen, base_config)
    if _is_from_spans(data):
        task_config["from_spans"] = True
    task_config |= _tool_settings(job, data)
    return {**task_config, "answering": _generation_settings(job.recipe)}


def _tool_settings(job: Job, data: Artifact) -> dict[str, Any]:
    """Whether any row has calls or tools, and the tools file's content if all rows share it."""
    if not PreparedData(data).uses_tools:
        return {}
    sources = [each for corpus in job.parts.values() for split in corpus.values() for each in split]
    first, *others = {source.tools for source in sources}
    return {"tool_calls": True} | ({"tools": first} if first and not others else {})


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
    needs: tuple[str, ...] = ("transform", "vocab", "tokenizer")

    def __init__(self, job: Job, on_curve: CurveListener | None = None) -> None:
        super().__init__(job)
        self._on_curve = on_curve
        if self.recipe.needs_reference:
            self.needs = (*self.needs, REFERENCE)

    def key(self, inputs: Inputs) -> Key:
        cold, champion = self._cold_key(inputs), self.job.champion
        if champion is None or self.forced:
            return cold
        # If this recipe and data made the champion, its own key stands, though the alias has moved.
        stored = champion.export().read_json(MANIFEST)["key"]
        own = _starting_from(cold, stored["inputs"].get(STARTS_FROM))
        if own.name == champion.stored:
            return own
        if start_by_settings(self.job).kind == "cold":
            return cold
        return _starting_from(cold, f"{champion.version} {champion.digest}")

    def start(self, inputs: Inputs) -> Start:
        return start_by_data(self.job, inputs, infer_config(self.job, inputs["transform"]))

    def run(self, inputs: Inputs) -> tuple[Artifact, bool]:
        remember_champion(self.job)
        return super().run(inputs)

    def _cold_key(self, inputs: Inputs) -> Key:
        """The same with and without `train.warm_start`, so that a cold start is shared."""
        key = self._full_key(inputs)
        # The first release kept checkpoints under the full key.
        first_release = replace(key, version=1)
        settings = {**key.settings, **_export_config_digests(teacher=self.job.teacher)}
        checkpoint_keys = self._training_key(key), first_release
        key = replace(key, settings=settings, checkpoint_keys=checkpoint_keys)
        key = calibration.with_calibration(key, self.job, inputs["transform"])
        return summarising.with_summary(key, inputs["transform"])

    def _full_key(self, inputs: Inputs) -> Key:
        recipe, model = self.recipe, self.recipe.model
        assert model is not None
        settings = {
            **_export_settings(self.job, inputs["transform"]),
            "seed": recipe.seed,
            # The base's digest stands for its name and revision.
            "model": _key_settings(model, exclude={"base", "revision"}),
            "train": recipe.train and _key_settings(recipe.train, exclude=NOT_IN_THE_WEIGHTS),
        }
        if recipe.train:
            objective = recipe.objective(infer_config(self.job, inputs["transform"]))
            smoothing = objective.label_smoothing(recipe.train.label_smoothing)
            settings["train"]["label_smoothing"] = smoothing
        if recipe.hard_negatives:  # Also if it is the task's default, because `forget` reads it.
            settings["train"]["hard_negatives"] = recipe.hard_negatives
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
        for name, generator in provenance.generators(self.job).items():
            digests[f"{provenance.GENERATOR} {name}"] = generator.digest
        if recipe.train:
            digests["the training rows"] = inputs["transform"].digest("train")
            digests["the validation rows"] = inputs["transform"].digest("valid")
            for position, (name, corpus) in enumerate(recipe.data.items()):
                settings["data"][name] |= {
                    "position": position,
                    "weight": corpus.weight,
                    "noise": recipe.pipe(name).fingerprint("noise"),
                }
        if recipe.needs_reference:
            digests["the reference's margins"] = inputs[REFERENCE].digest()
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
        evaluate, data = self.recipe.evaluate, inputs["transform"]
        if self.job.base and self.recipe.objective.architecture != "encoder":
            check_settings(self.job.base.folder(), evaluate.beams)
        calibration.check_enough_inputs(self.job, data)
        start = self.start(inputs)
        if start.explanation:
            logger.info("train.warm_start: %s.", start.explanation)
        if start.kind == "keep":
            provenance.keep_champion(folder, self.job)
        else:
            trained = self._weights(inputs, warm=start.kind == "warm")
            for name in trained.files:
                link_or_copy(trained.folder / name, folder / name)
            provenance.record(folder, self.job, data, infer_config(self.job, data))
        record_settings(folder / MODEL, evaluate.beams, evaluate.max_new_tokens)
        write_export_config(folder / MODEL, self.job, data)
        calibration.calibrate(folder / MODEL, self.job, data)
        if not (start.kind == "keep" and summarising.reuse_from_champion(folder / MODEL, self.job)):
            summarising.summarise(folder / MODEL, self.job, data)

    def check(self, output: Artifact) -> None:
        calibration.report_calibration(output, self.job)

    def _weights(self, inputs: Inputs, *, warm: bool) -> Artifact:
        store = self.job.store
        keys = (self.key(inputs) if warm else self._cold_key(inputs)).checkpoint_keys
        trained = self.cached(keys[0], lambda into: self._train(into, inputs, keys, warm=warm))
        # Checkpoints are deleted only after the commit, so a crash before it can still resume.
        for key in keys:
            checkpoints.discard(store.checkpoints(key))
        return trained

    def _train(self, folder: Path, inputs: Inputs, keys: Sequence[Key], *, warm: bool) -> None:
        job, store = self.job, self.job.store
        training, *earlier = map(store.checkpoints, keys)
        artifacts = {name: inputs[name] for name in ("transform", "tokenizer")}
        if self._noise_needs_vocab:
            artifacts["vocab"] = inputs["vocab"]
        if self.recipe.needs_reference:
            artifacts[REFERENCE] = inputs[REFERENCE]
        task_config = infer_config(job, inputs["transform"])
        del task_config["answering"]
        spec = PortableSpec(
            recipe=self.recipe,
            task_config=with_class_weights(task_config, self.recipe, inputs["transform"]),
            artifacts={step: artifact.name for step, artifact in artifacts.items()},
            tokenizer_subfolder=MODEL_TOKENIZER,
            pinned_base=job.base,
            pinned_teacher=job.teacher,
            champion=job.champion if warm else None,
            checkpoints_in_store=training.relative_to(store.root),
            store_folder=job.store_folder,
        )
        for folder_of_earlier_key in earlier:
            checkpoints.migrate(folder_of_earlier_key, training)
        train_in_child(spec.localize(artifacts, folder), self._on_curve)

    @property
    def _noise_needs_vocab(self) -> bool:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return bool(self.recipe.train) and any(pipe.needs_vocab for pipe in pipes)


def _starting_from(cold: Key, champion: str | None) -> Key:
    if champion is None:
        return cold
    weights = cold.checkpoint_keys[0]
    weights = replace(weights, inputs={**weights.inputs, STARTS_FROM: champion})
    return replace(cold, inputs={**cold.inputs, STARTS_FROM: champion}, checkpoint_keys=[weights])


def _generation_settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.evaluate.model_dump(include={"beams", "max_new_tokens", "answer_pattern"})
