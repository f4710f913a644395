"""Has a model answer labelled rows: a run's test rows, or those of a user's file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.training import Model
from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.evaluation.results import Result, propagate_trained_on
from corpusmill.evaluation.searching import Collections, VectorCache, search
from corpusmill.inference.predictor import Predictor
from corpusmill.inference.scorers import Scorers, in_chunks
from corpusmill.objectives import Objective
from corpusmill.objectives.common.base import Answer
from corpusmill.objectives.common.collection import QUERY
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.preprocessing.twin_clusters import twin_leaders
from corpusmill.utils import progress
from corpusmill.utils.errors import OutOfScopeError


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
    collections: Collections,
    vector_cache: VectorCache | None = None,
) -> list[Result]:
    """Predict each corpus's rows. `objective`, not the model's own, sets references and classes.

    `languages` has each corpus's target language. `cannot_answer` is called for a corpus that the
    model has no prefix or language for, which is left out unless that raises.
    """
    results: list[Result] = []
    with closing(Scorers(predictor, settings)) as scorers:
        for corpus, rows in tables.items():
            seen = are_known(objective, rows, trained_on, predictor.config.inputs)
            cases, label = objective.cases(rows), f"{title}: {corpus}"
            asked = rows.take(pa.array([position for position, _ in cases], pa.int64()))
            try:
                if isinstance(own := predictor.objective, Retrieval):
                    queries, collection = asked[QUERY].to_pylist(), collections[corpus]
                    answers = search(
                        scorers, own, corpus, queries, collection, title=label, cache=vector_cache
                    )
                else:
                    answers = _answers(scorers, corpus, asked, label)
            except OutOfScopeError as error:
                cannot_answer(corpus, error)
                continue
            results += _results(objective, corpus, asked, cases, answers, seen)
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


def _answers(scorers: Scorers, corpus: str, rows: pa.Table, title: str) -> list[Answer]:
    answers: list[Answer] = []
    with progress.track(title, len(rows)) as show:
        for chunk in scorers.evaluate_chunks(in_chunks(rows), corpus):
            answers += chunk
            show(len(answers), "rows")
    return answers


def _results(
    objective: Objective,
    corpus: str,
    asked: pa.Table,
    cases: Sequence[tuple[int, Any]],
    answers: Sequence[Answer],
    seen: np.ndarray,
) -> Iterator[Result]:
    """`asked` has the row of each case. `seen` is a mask over all the corpus's rows."""
    roles = [QUERY] if isinstance(objective, Retrieval) else objective.inputs_in(asked)
    inputs, hashes = asked.select(roles).to_pylist(), asked["_input"].to_numpy()
    groups = row_hashes(asked, ["_group"]) if "_group" in asked.column_names else None
    for number, ((position, reference), answer) in enumerate(zip(cases, answers, strict=True)):
        yield Result(
            corpus=corpus,
            row=position,
            input_hash=f"{hashes[number]:016x}",
            input=inputs[number],
            prediction=objective.rename_prediction(answer.pop("prediction")),
            reference=reference,
            measures=answer,
            trained_on=bool(seen[position]),
            group=None if groups is None else f"{groups[number]:016x}",
        )
