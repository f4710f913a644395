"""The end of the finetune step: the summary of the model's inputs that `corpusmill drift` reads.

It is outside the cached weights, and no test row affects it.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from corpusmill.data.prepared import RAW_VALID, PreparedData, Shard
from corpusmill.data.shards import input_hashes, read_shard
from corpusmill.evaluation.input_summary import building, measuring
from corpusmill.evaluation.input_summary.stored import (
    MIN_HELD_OUT,
    Distribution,
    InputSummary,
    Reference,
    reference_name,
)
from corpusmill.inference.export_config import CALIBRATION_FILE
from corpusmill.inference.inputs import Record
from corpusmill.inference.predictor import Predictor
from corpusmill.models import own_code
from corpusmill.models.layout import EXPORT_CONFIG, INPUT_SUMMARY, MODEL
from corpusmill.recipe.job import Job
from corpusmill.steps.trained_inputs import trained_inputs
from corpusmill.store import Artifact, Key, link_or_copy
from corpusmill.training.row_identity import are_among
from corpusmill.utils.digests import digest_file

logger = logging.getLogger(__name__)

_VERSION = 1
_TRAINING_INPUTS, _HELD_OUT_INPUTS = 1500, 1000
# Of long inputs a sample has fewer, so that the model's pass stays short beside training.
_SAMPLE_CHARACTERS, _FEWEST_LONG_INPUTS = 300_000, 300


def with_summary(key: Key, data: Artifact) -> Key:
    """The finetune step's key, with what the summary depends on beside the training rows."""
    return replace(
        key,
        settings={**key.settings, "input summary": _VERSION},
        inputs={**key.inputs, "the validation rows": data.digest("valid", RAW_VALID)},
        libraries=list(dict.fromkeys([*key.libraries, "scipy"])),
    )


def reuse_from_champion(model: Path, job: Job) -> bool:
    """For an export with the champion's weights: take its summary, if both answer alike.

    A deleted row then makes no new version, and the summary still describes what was learnt.
    """
    assert job.champion
    theirs = job.champion.export()
    if f"{MODEL}/{INPUT_SUMMARY}" not in theirs.files:
        return False
    digests = theirs.under(MODEL)
    for name in (EXPORT_CONFIG, CALIBRATION_FILE):
        ours = digest_file(model / name) if (model / name).is_file() else None
        if ours != digests.get(f"{MODEL}/{name}"):
            return False
    link_or_copy(theirs.fetch(f"{MODEL}/{INPUT_SUMMARY}"), model / INPUT_SUMMARY)
    return True


def summarise(model: Path, job: Job, data: Artifact) -> None:
    """Add the summary to the export in `model`, which is otherwise complete."""
    prepared, is_trained = PreparedData(data), bool(job.recipe.train)
    # A failed download is retried. Caught below, it would leave an export without a summary.
    for name in data.under(RAW_VALID, "train") if is_trained else data.under(RAW_VALID):
        data.fetch(name)
    with own_code.consent_of(job.recipe.model), closing(Predictor(model)) as predictor:
        try:
            summary = _summary(predictor, prepared, is_trained=is_trained)
        except Exception as error:
            # The model answers without a summary, so this must not cost anyone a training run.
            logger.warning(
                "`corpusmill drift` will not work with this model, because its inputs could not "
                "be summarised (%s: %s).",
                type(error).__name__,
                error,
            )
            return
    if summary.references:
        summary.write(model)


def _summary(predictor: Predictor, data: PreparedData, *, is_trained: bool) -> InputSummary:
    # Without training, the training rows are in no key, and say nothing about the model.
    train = data.shards("train") if is_trained else []
    trained_on = np.sort(trained_inputs(predictor, data, RAW_VALID))
    held_out = {
        name: _sample(predictor, shards, _HELD_OUT_INPUTS, left_out=trained_on)
        for name, shards in _by_reference(predictor, data.shards(RAW_VALID)).items()
    }
    learnt = _sample(predictor, train, _TRAINING_INPUTS)
    if not is_trained:
        # Half of the validation inputs stand in for them.
        learnt = [record for records in held_out.values() for record in records[::2]]
        held_out = {name: records[1::2] for name, records in held_out.items()}
    held_out = {name: records for name, records in held_out.items() if len(records) >= MIN_HELD_OUT}

    references = {
        name: _lengths_only(_sample(predictor, shards, _TRAINING_INPUTS), "train")
        for name, shards in _by_reference(predictor, train).items()
        if name not in held_out
    }
    references |= {name: _lengths_only(records, "valid") for name, records in held_out.items()}
    if not (held_out and learnt and measuring.has_vectors(predictor)):
        return InputSummary(references=references)
    vectors = measuring.run_model(predictor, learnt, "Summarising training inputs").vectors
    centres, classes = building.fit_centres(vectors), predictor.objective.classes()
    for name, records in held_out.items():
        outputs = measuring.run_model(predictor, records, "Summarising validation inputs")
        references[name] = building.with_outputs(references[name], outputs, centres, classes)
    return InputSummary(references=references, centres=centres)


def _lengths_only(records: Sequence[Record], split: Literal["train", "valid"]) -> Reference:
    length = Distribution.of(measuring.lengths(records))
    return Reference(split=split, inputs=len(records), length=length)


def _by_reference(predictor: Predictor, shards: Sequence[Shard]) -> dict[str, list[Shard]]:
    grouped = defaultdict(list)
    for shard in shards:
        grouped[reference_name(predictor.config, shard.corpus)].append(shard)
    return grouped


def _sample(
    predictor: Predictor, shards: Sequence[Shard], limit: int, left_out: np.ndarray | None = None
) -> list[Record]:
    """The distinct inputs with the lowest hashes, in that order, and after the transforms.

    That is a random sample, on which the order of the rows has no effect. `left_out` is sorted.
    """
    places: dict[int, tuple[int, int]] = {}
    for number, shard in enumerate(shards):
        hashes, rows = input_hashes(shard.path)
        # A row that was joined from several inputs counts once.
        rows, firsts = np.unique(rows, return_index=True)
        hashes, firsts = np.unique(hashes[firsts], return_index=True)
        rows = rows[firsts]
        if left_out is not None:
            is_kept = ~are_among(hashes, left_out)
            hashes, rows = hashes[is_kept], rows[is_kept]
        for value, row in zip(hashes[:limit].tolist(), rows[:limit].tolist(), strict=True):
            places.setdefault(value, (number, row))
        places = dict(sorted(places.items())[:limit])

    rows_by_shard = defaultdict(list)
    for number, row in places.values():
        rows_by_shard[number].append(row)
    found: dict[tuple[int, int], Record] = {}
    for number, chosen in rows_by_shard.items():
        records = _read_inputs(predictor, shards[number], chosen)
        found |= {(number, row): record for row, record in zip(chosen, records, strict=True)}
    records = [found[place] for place in places.values()]
    fitting = int((measuring.lengths(records).cumsum() <= _SAMPLE_CHARACTERS).sum())
    return records[: max(fitting, _FEWEST_LONG_INPUTS)]


def _read_inputs(predictor: Predictor, shard: Shard, rows: Sequence[int]) -> list[Record]:
    table = read_shard(shard.path).take(rows)
    records: list[Record] = table.select(predictor.objective.inputs_in(table)).to_pylist()
    if shard.name.startswith(f"{RAW_VALID}/"):
        return measuring.transformed(predictor, records, shard.corpus)
    return records
