"""Has a model answer labelled rows: a run's test rows, or those of a user's file."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from corpusmill.config.training import Model
from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.evaluation.results import Result, propagate_trained_on
from corpusmill.inference.predictor import Predictor
from corpusmill.inference.scorers import Scorers
from corpusmill.objectives import Objective
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.preprocessing.twin_clusters import twin_leaders
from corpusmill.utils import progress
from corpusmill.utils.errors import OutOfScopeError
from corpusmill.utils.progress import Update

_CASES_IN_A_CHUNK = 512


def answer_corpora(
    predictor: Predictor,
    objective: Objective,
    tables: Mapping[str, pa.Table],
    *,
    settings: Model | None,
    languages: Mapping[str, str | None],
    trained_on: np.ndarray,
    title: str,
    cannot_answer: Callable[[str, OutOfScopeError], None],
) -> list[Result]:
    """Predict each corpus's rows. `objective`, not the model's own, sets references and classes.

    `languages` has each corpus's target language. `cannot_answer` is called for a corpus that the
    model has no prefix or language for, which is left out unless that raises.
    """
    results: list[Result] = []
    with closing(Scorers(predictor, settings)) as scorers:
        for corpus, rows in tables.items():
            seen = are_known(objective, rows, trained_on, predictor.config.inputs)
            with progress.track(f"{title}: {corpus}", len(rows)) as show:
                try:
                    results += _answer(scorers, objective, corpus, rows, seen, show)
                except OutOfScopeError as error:
                    cannot_answer(corpus, error)
    # From all the rows, so that every model gets the same clusters, whatever it can answer.
    leaders = twin_leaders(type(objective), tables.values())
    return [
        replace(result, language=languages[result.corpus], twin_of=leaders.get(result.input_hash))
        for result in propagate_trained_on(results)
    ]


def are_known(
    objective: Objective, rows: pa.Table, hashes: np.ndarray, trained_with: Sequence[str]
) -> np.ndarray:
    """A mask of the rows that a model knows by one of `hashes`. `trained_with` are its inputs."""
    known = np.isin(rows["_input"].to_numpy(), hashes) | known_unredacted(rows, hashes)
    for key in objective.former_keys(rows, trained_with):
        known |= np.isin(table_hashes(key), hashes)
    return np.asarray(known)


def _answer(
    scorers: Scorers,
    objective: Objective,
    corpus: str,
    rows: pa.Table,
    seen: np.ndarray,
    show: Update,
) -> list[Result]:
    cases = objective.cases(rows)
    hashes = rows["_input"].to_numpy()
    groups = row_hashes(rows, ["_group"]) if "_group" in rows.column_names else None
    results = []
    chunks = [cases[at : at + _CASES_IN_A_CHUNK] for at in range(0, len(cases), _CASES_IN_A_CHUNK)]
    tables = [rows.take([position for position, _ in chunk]) for chunk in chunks]
    answered = scorers.evaluate_chunks(tables, corpus)
    for chunk, chosen, answers in zip(chunks, tables, answered, strict=True):
        inputs = chosen.select(objective.inputs_in(chosen)).to_pylist()
        for (position, reference), model_input, answer in zip(chunk, inputs, answers, strict=True):
            results.append(
                Result(
                    corpus=corpus,
                    row=position,
                    input_hash=f"{hashes[position]:016x}",
                    input=model_input,
                    prediction=objective.rename_prediction(answer.pop("prediction")),
                    reference=reference,
                    measures=answer,
                    trained_on=bool(seen[position]),
                    group=None if groups is None else f"{groups[position]:016x}",
                )
            )
        show(len(results) * len(rows) // len(cases), "rows")
    return results
