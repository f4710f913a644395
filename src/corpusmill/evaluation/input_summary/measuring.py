"""Measuring inputs. The summary and `corpusmill drift` share this, so their numbers compare."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.corpora.reader import chunks
from corpusmill.inference.features import logits_and_vectors, sentence_vectors
from corpusmill.inference.inputs import Record, table_of
from corpusmill.inference.predictor import Predictor
from corpusmill.models import pretrained
from corpusmill.objectives.common.base import Answer
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.utils import progress

_ROWS_IN_A_CHUNK = 512


class Outputs(NamedTuple):
    vectors: np.ndarray
    answers: list[Answer]
    """Empty unless the task is text classification."""


def has_vectors(predictor: Predictor) -> bool:
    """False for a decoder, which is costly to run, and for a task with several models."""
    if predictor.objective.architecture == "decoder":
        return False
    return len(predictor.objective.model_specs(pretrained.model_type_of(predictor.export))) == 1


def transformed(predictor: Predictor, records: Sequence[Record], corpus: str) -> list[Record]:
    """Raw inputs after the export's transforms."""
    pipe, objective = predictor.config.pipe(corpus, predictor.export), predictor.objective
    tables = map(pipe.infer, _tables(predictor, records))
    return [row for rows in tables for row in rows.select(objective.inputs_in(rows)).to_pylist()]


def text_of(record: Record) -> str:
    """An input as one text. Of a conversation it has the user's turns, which any log has."""
    texts = []
    for role, value in record.items():
        if role == "messages":
            texts += [turn["content"] for turn in value if turn["role"] == "user"]
        elif role != "tools":
            texts += value if isinstance(value, list) else [value]
    return " ".join(texts)


def lengths(records: Sequence[Record]) -> np.ndarray:
    """In characters."""
    return np.array([len(text_of(record)) for record in records])


def run_model(predictor: Predictor, records: Sequence[Record], label: str) -> Outputs:
    """One pass of the model over inputs that are transformed already."""
    objective, bundle = predictor.objective, predictor.bundle()
    vectors, answers, done = [], [], 0
    with progress.track(label, len(records)) as show:
        for rows in _tables(predictor, records):
            # A plug-in's subclass may encode and answer in its own way.
            if type(objective) is TextClassification:
                logits, found = logits_and_vectors(bundle, rows, objective)
                answers += objective.answers(logits)
            else:
                found = sentence_vectors(bundle, rows, objective.inputs_in(rows))
            vectors.append(found)
            show(done := done + len(rows), "")
    return Outputs(np.concatenate(vectors), answers)


def predicted_classes(answer: Answer) -> list[str]:
    prediction = answer["prediction"]
    return prediction if isinstance(prediction, list) else [prediction]


def answer_values(answers: Sequence[Answer], key: str) -> np.ndarray:
    """Rounded, so that another device's last digits do not move a value across a percentile."""
    return np.array([float(f"{answer[key]:.6g}") for answer in answers])


def _tables(predictor: Predictor, records: Sequence[Record]) -> Iterator[pa.Table]:
    for _, same_roles in groupby(records, tuple):
        for chunk in chunks(same_roles, _ROWS_IN_A_CHUNK):
            yield table_of(chunk, predictor.objective.inputs)
