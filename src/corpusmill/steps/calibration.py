"""The end of the finetune step: calibrating the export on the validation rows.

It is outside the cached weights, so a change to `evaluate.abstain` trains nothing. A task
other than classification says what it fits with `Objective.fit_calibration`.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import row_hashes
from corpusmill.data.prepared import RAW_VALID, PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.inference.export_config import CALIBRATION_FILE
from corpusmill.inference.predictor import Predictor
from corpusmill.models import own_code
from corpusmill.models.layout import MODEL
from corpusmill.objectives.common.scoring import CORPUS, LANGUAGE, Case
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.text_classification.abstention import RISK, inputs_needed
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.objectives.text_classification.calibration_fitting import fit_calibration
from corpusmill.recipe.job import Job
from corpusmill.report.content import counted
from corpusmill.steps.trained_inputs import trained_inputs
from corpusmill.store import Artifact, Key, write_json
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_bytes
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_VERSION = 2
_NOTE = "inputs in valid and test"
# More inputs would hardly change the result, and their logits are all held in memory.
_MAX_INPUTS, _MAX_LOGITS = 20_000, 2**24
# An input of another task is often a whole paragraph, and only a number or two are fitted.
_MAX_OTHER_INPUTS = 5000
_ROWS_IN_A_CHUNK = 512


def with_calibration(key: Key, job: Job, data: Artifact) -> Key:
    """The finetune step's key, with what the calibration depends on."""
    own_version = job.recipe.objective.calibration_version
    if not own_version and not _has_classes(job, key.settings):
        return key
    settings = {**key.settings, "calibration": [_VERSION, own_version] if own_version else _VERSION}
    if abstain := job.recipe.evaluate.abstain:
        settings["evaluate"] = {**settings["evaluate"], "abstain": abstain.model_dump()}
    inputs = {**key.inputs, "the validation rows": data.digest("valid", RAW_VALID)}
    if shared := _digest_of_tested_inputs(job, data):
        inputs["the inputs in both valid and test"] = shared
    return replace(key, settings=settings, inputs=inputs, libraries=[*key.libraries, "scipy"])


def check_enough_inputs(job: Job, data: Artifact) -> None:
    """Refuse a target for `evaluate.abstain` that not even a faultless model could show."""
    abstain = job.recipe.evaluate.abstain
    if abstain is None:
        return
    needed = inputs_needed(abstain.precision)
    tested = _tested_inputs(job, PreparedData(data))
    found = len(np.setdiff1d(_input_hashes(PreparedData(data), RAW_VALID), tested))
    if found >= needed:
        return
    beside = f" beside {len(tested):,} that are in test too" if len(tested) else ""
    lower = ""
    if found and (reachable := np.floor(100 * RISK ** (1 / found)) / 100) >= 0.5:
        lower = f", lower the precision to at most {reachable:g}"
    raise InputError(
        f"evaluate.abstain: valid is too small for a precision of {abstain.precision:g}. It has "
        f"{counted(found, 'distinct input')}{beside}, and that needs {needed:,} even if every "
        f"answer is right. Raise `holdout.valid` or give more `valid` rows{lower}, or remove this "
        "key."
    )


def calibrate(model: Path, job: Job, data: Artifact) -> None:
    """Add the calibration to the export in `model`, which is otherwise complete."""
    with own_code.consent_of(job.recipe.model), closing(Predictor(model)) as predictor:
        fitted = None
        if predictor.objective.calibration_version:
            fitted = _fit_by_objective(predictor, job, PreparedData(data))
        elif _has_classes(job, predictor.objective.task_config):
            fitted = _fit_classifier(predictor, job, PreparedData(data)).model_dump()
    if fitted:
        write_json(model / CALIBRATION_FILE, fitted)


def _fit_by_objective(predictor: Predictor, job: Job, data: PreparedData) -> dict[str, Any] | None:
    objective, cases = predictor.objective, []
    for corpus, rows in _unseen_rows(predictor, job, data, _MAX_OTHER_INPUTS):
        outputs = predictor.run(objective.calibration_outputs, roles_only(rows), corpus)
        languages = job.recipe.data[corpus].languages
        about = {CORPUS: corpus, LANGUAGE: languages and languages.target}
        cases += [Case(outputs[row], reference, about) for row, reference in objective.cases(rows)]
    fitted = objective.fit_calibration(cases) if cases else None
    return {"format": 1, "inputs": len(cases), **fitted} if fitted else None


def _fit_classifier(predictor: Predictor, job: Job, data: PreparedData) -> Calibration:
    objective, abstain = predictor.objective, job.recipe.evaluate.abstain
    assert isinstance(objective, TextClassification)
    is_multi = objective.label_scheme.kind == "multi"
    classes = [objective.rename_class(name) for name in objective.classes()]
    if not is_multi:
        # The rows of a class that only valid has are wrong answers, but no temperature cures them.
        learnt = set(objective.learnt_classes())
        classes = [name if name in learnt else None for name in classes]
    limit = min(_MAX_INPUTS, _MAX_LOGITS // len(classes))
    limit = max(limit, 10 * inputs_needed(abstain.precision) if abstain else 0)
    logits, gold, groups = [np.empty((0, len(classes)))], [], []
    for corpus, rows in _unseen_rows(predictor, job, data, limit):
        logits.append(predictor.run(objective.logits, roles_only(rows), corpus))
        # A file of valid rows need not have the column of `holdout.group_by`.
        groups += list(row_hashes(rows, ["_group" if "_group" in rows.schema.names else "_input"]))
        for _, label in objective.cases(rows):
            names = label if isinstance(label, list) else [label]
            gold.append(np.array([name in names for name in classes]))
    return fit_calibration(
        np.concatenate(logits),
        np.array(gold, bool).reshape(-1, len(classes)),
        is_multi=is_multi,
        precision=abstain.precision if abstain else None,
        groups=np.array(groups) if job.recipe.holdout and job.recipe.holdout.group_by else None,
    )


def _unseen_rows(
    predictor: Predictor, job: Job, data: PreparedData, limit: int
) -> Iterator[tuple[str, pa.Table]]:
    """(corpus, rows) in chunks, of the validation inputs that neither training nor test has."""
    trained_on = trained_inputs(predictor, data, RAW_VALID)
    chunks = _chosen_rows(data, np.concatenate([trained_on, _tested_inputs(job, data)]), limit)
    done = 0
    with progress.track("Calibrating", sum(len(rows) for _, rows in chunks)) as show:
        for corpus, rows in chunks:
            yield corpus, rows
            done += len(rows)
            show(done, "")


def report_calibration(export: Artifact, job: Job) -> None:
    """Log what was chosen for a classifier, and warn if it will never answer."""
    name = f"{MODEL}/{CALIBRATION_FILE}"
    if name not in export.files or job.recipe.objective.calibration_version:
        return
    calibration = Calibration.model_validate(export.read_json(name))
    if not calibration.inputs:
        logger.info("The scores are not calibrated: valid has too few inputs of its own.")
    if (abstention := calibration.abstention) is None:
        return
    if abstention.threshold is None:
        logger.warning(
            "evaluate.abstain: No threshold shows a precision of %g on valid, so the model "
            "abstains on every input. Either valid is too small for that target (it takes %d "
            "answers without a mistake, and more with any), or the model is too often wrong. Add "
            "validation rows, or lower the precision: the evaluation page shows what is in reach.",
            abstention.precision,
            inputs_needed(abstention.precision),
        )
    else:
        logger.info(
            "For a precision of %g, the model answers %d of %d validation inputs, and gets %d "
            "right.",
            abstention.precision,
            abstention.answered,
            calibration.inputs,
            abstention.right,
        )


def _has_classes(job: Job, task_config: Mapping[str, Any]) -> bool:
    return issubclass(job.recipe.objective, TextClassification) and bool(task_config["classes"])


def _input_hashes(data: PreparedData, split: str) -> np.ndarray:
    columns = [read_shard(shard.path, ["_input"])["_input"] for shard in data.shards(split)]
    return np.concatenate([np.empty(0, np.uint64), *map(np.asarray, columns)])


def _tested_inputs(job: Job, data: PreparedData) -> np.ndarray:
    """The inputs of valid that test has too. A fit to them would flatter the test scores."""
    if not job.recipe.checks.remove_overlap:
        return np.empty(0, np.uint64)
    return np.intersect1d(_input_hashes(data, RAW_VALID), _input_hashes(data, "test"))


def _digest_of_tested_inputs(job: Job, data: Artifact) -> str | None:
    """None if there are none, so that editing the other test rows changes no key."""
    if not job.recipe.checks.remove_overlap:
        return None
    # The answer is noted, because a cached run on an object store must not download the rows.
    rows, note = data.digest(RAW_VALID, "test"), job.store.read_note(_NOTE, job.recipe.name)
    if not note or note["rows"] != rows:
        tested = _tested_inputs(job, PreparedData(data))
        note = {"rows": rows, "digest": digest_bytes(tested.tobytes()) if len(tested) else None}
        job.store.write_note(_NOTE, job.recipe.name, value=note)
    digest: str | None = note["digest"]
    return digest


def _chosen_rows(
    data: PreparedData, left_out: np.ndarray, limit: int
) -> list[tuple[str, pa.Table]]:
    """(corpus, rows) in chunks: one raw row of each validation input that is not `left_out`.

    A filter may take hard rows out of the prepared ones, but the model will be asked those too.
    """
    hashes = _input_hashes(data, RAW_VALID)
    # These are in the order of the hashes, so the first few are a random sample.
    distinct, first_rows = np.unique(hashes, return_index=True)
    is_chosen = np.zeros(len(hashes), bool)
    is_chosen[first_rows[~np.isin(distinct, left_out)][:limit]] = True
    chunks, start = [], 0
    for shard in data.shards(RAW_VALID):
        rows = read_shard(shard.path)
        chosen = rows.filter(is_chosen[start : start + len(rows)])
        start += len(rows)
        for at in range(0, len(chosen), _ROWS_IN_A_CHUNK):
            chunks.append((shard.corpus, chosen.slice(at, _ROWS_IN_A_CHUNK)))
    return chunks
