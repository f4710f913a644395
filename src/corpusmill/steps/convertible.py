"""Refuses, before training, a model that cannot be converted to one of the recipe's formats."""

import logging

from corpusmill.config.exporting import FormatName
from corpusmill.evaluation import formats
from corpusmill.models import own_code
from corpusmill.recipe.job import Job
from corpusmill.steps.evaluate import task_version
from corpusmill.steps.finetune import infer_config
from corpusmill.store import Artifact, Key
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_NOTE = "convertible"


def check_extras(job: Job) -> None:
    for name in job.recipe.formats:
        formats.check_installed(name)


def check_convertible(job: Job, data: Artifact) -> None:
    """Checking imports torch, which a cached run must not. So the result is noted in the store."""
    for name in job.recipe.formats:
        question = _question(job, name)
        if job.store.read_note(_NOTE, question) == {"refusal": None}:
            continue
        logger.info("Checking that the model can be converted to %s.", name)
        try:
            _check(job, data, name)
        except InputError as error:
            job.store.write_note(_NOTE, question, value={"refusal": str(error)})
            raise
        job.store.write_note(_NOTE, question, value={"refusal": None})


def known_obstacle(job: Job, name: FormatName) -> str:
    """For `plan`: what earlier runs have found. Empty if they have accepted the model."""
    note = job.store.read_note(_NOTE, _question(job, name))
    if note is None:
        return "the run first checks that the model can be converted"
    return f"an earlier run was refused: {note['refusal']}" if note["refusal"] else ""


def _question(job: Job, name: FormatName) -> str:
    """A digest of all that the answer depends on."""
    recipe = job.recipe
    assert recipe.model and recipe.export
    settings = {
        "task": task_version(recipe),
        "model": recipe.model.model_dump(include={"config", "trust_remote_code"}),
        "export": [name, recipe.export.int8],
    }
    base = {"the base model": job.base.digest} if job.base else {}
    return Key(_NOTE, formats.VERSION, settings, base, libraries=formats.libraries_of(name)).digest


def _check(job: Job, data: Artifact, name: FormatName) -> None:
    from corpusmill.tokenizer.building import ModelNeeds

    recipe = job.recipe
    assert recipe.model and recipe.export
    config = ModelNeeds.load(
        architecture=recipe.objective.architecture,
        base=job.base.folder() if job.base else None,
        config=recipe.model.config,
        languages={},
        trust_remote_code=bool(recipe.model.trust_remote_code),
    ).config
    objective = recipe.objective(infer_config(job, data))
    with own_code.consent_of(recipe.model):
        formats.converter_for(name).check_convertible(objective, config, int8=recipe.export.int8)
