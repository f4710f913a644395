"""The settings that a champion was trained with, and which changes rule out a warm start."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from corpusmill.config.settings import Settings
from corpusmill.models.lineage import Lineage
from corpusmill.recipe.job import Job
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.plugins import plugin_source_digest

NOT_IN_THE_WEIGHTS = {"checkpoint_seconds", "gradient_checkpointing", "compile", "warm_start"}
"""The keys of `train` that change a cold start's weights by rounding at most, as hardware does."""
# These say how to optimise, not what to learn, so a warm start can use their new values.
_OPTIMISATION = {
    "seed",
    *("train.epochs", "train.steps", "train.learning_rate", "train.batch_size", "train.warmup"),
    *("train.weight_decay", "train.early_stopping", "train.precision", "train.fsdp"),
    *("train.label_smoothing", "train.arguments"),
}


def setting_digests(job: Job) -> dict[str, str]:
    recipe, objective = job.recipe, job.recipe.objective
    assert recipe.model and recipe.train
    values: dict[str, Any] = {
        "task": [recipe.task, objective.version, plugin_source_digest(objective)],
        "seed": recipe.seed,
        **{f"model.{name}": value for name, value in recipe.model if name != "revision"},
        **{f"train.{k}": value for k, value in recipe.train if k not in NOT_IN_THE_WEIGHTS},
        "model.base": job.base and job.base.digest,
    }
    if job.teacher and recipe.model.teacher:
        settings = recipe.model.teacher.model_dump(exclude={"base"})
        values["model.teacher"] = [job.teacher.digest, job.teacher.card_digest, settings]
    if recipe.tokenizer.mode != "keep":
        files = [digest_file(path) for path in recipe.tokenizer.files().values()]
        values["tokenizer"] = [recipe.tokenizer.model_dump(exclude={"model"}), files]
        if recipe.tokenizer.type == "word":
            listed = recipe.vocab.file and digest_file(recipe.vocab.file)
            values["vocab"] = [recipe.vocab.model_dump(exclude={"file"}), listed]
    return _digests(values)


def corpus_digests(job: Job) -> dict[str, dict[str, str]]:
    return {
        name: _digests(
            {
                "transforms": job.recipe.pipe(name).fingerprint("fixed"),
                "noise": job.recipe.pipe(name).fingerprint("noise"),
                "languages": corpus.languages,
                "weight": corpus.weight,
            }
        )
        for name, corpus in job.recipe.data.items()
        if corpus.train
    }


def changes_that_need_a_cold_start(job: Job, lineage: Lineage) -> Iterator[str]:
    changed = _changed(lineage.settings, setting_digests(job))
    yield from (f"{name} changed" for name in changed if name not in _OPTIMISATION)
    for corpus, digests in corpus_digests(job).items():
        if corpus in lineage.corpora:
            if changed := _changed(lineage.corpora[corpus], digests):
                yield f"the {' and '.join(changed)} of data.{corpus} changed"
        elif digests not in lineage.corpora.values():
            yield f"data.{corpus} is new, and has other transforms, languages or weight"


def optimisation_changes(job: Job, lineage: Lineage) -> list[str]:
    changed = _changed(lineage.settings, setting_digests(job))
    return [name for name in changed if name in _OPTIMISATION]


def _digests(values: Mapping[str, Any]) -> dict[str, str]:
    """What is None is left out, so that a key which a later release adds changes nothing."""
    plain = {
        name: value.model_dump(mode="json", exclude_none=True)
        if isinstance(value, Settings)
        else to_jsonable_python(value)
        for name, value in values.items()
        if value is not None
    }
    return {name: digest_json(value)[:16] for name, value in sorted(plain.items())}


def _changed(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**now, **then} if then.get(name) != now.get(name)]
