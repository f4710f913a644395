"""Has one or two models answer the rows that none of them trained on."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.api.history.models import NamedModel
from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.data.shards import roles_only
from corpusmill.evaluation.labelled_rows import LabelledRows, read_labelled
from corpusmill.evaluation.results import Result, answer_rows
from corpusmill.evaluation.user_file import UserFile
from corpusmill.inference.scorers import Scorers
from corpusmill.models.layout import read_trained_on, read_transformed_inputs
from corpusmill.objectives.common.scoring import Case
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.report.content import first_few, shortened, visible
from corpusmill.steps.evaluate import with_pattern_of
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError, OutOfScopeError
from corpusmill.utils.urls import without_secrets

logger = logging.getLogger(__name__)


class UnseenRows(NamedTuple):
    rows: LabelledRows
    trained_on: int
    """How many rows were left out, because a model trained on their input or their group."""


def read_file(file: UserFile, model: NamedModel) -> LabelledRows:
    """Read a file as the model's recipe would, and refuse one that has none of its classes."""
    config = model.predictor.config
    corpus = model.predictor.corpus_for(file.corpus)
    rows = read_labelled(file, config, model.recipe, corpus)
    objective = config.objective()
    objective.check_references(corpus, rows.tables[corpus])
    if known := objective.classes():
        references = [reference for _, reference in objective.cases(rows.tables[corpus])]
        found = objective.class_scores([Case(each, each, {}) for each in references])
        unknown = [row["class"] for row in found if row["class"] not in known]
        # A file of out-of-scope rows, under one label, shows how often a model declines them.
        is_out_of_scope = len(found) == 1 and config.target_precision is not None
        if unknown and len(unknown) == len(found) and not is_out_of_scope:
            raise InputError.at(
                without_secrets(file.location),
                None,
                f"None of its labels ({_listed(unknown)}) is a class of the model "
                f"({_listed(known)}). Check the column of the labels, and name it with --column.",
            )
        if unknown:
            logger.warning(
                "The model lacks these classes, and gets them wrong: %s.", _listed(unknown)
            )
    return rows


def without_training_rows(rows: LabelledRows, models: Sequence[NamedModel]) -> UnseenRows:
    """This comes before any prediction, because a whole table is mostly training rows."""
    tables, locations, left_out = {}, {}, 0
    for corpus, table in rows.tables.items():
        seen = np.any([_trained_on(model, corpus, table) for model in models], axis=0)
        if "_group" in table.column_names:
            groups = row_hashes(table, ["_group"])
            seen = np.isin(groups, groups[seen])
        left_out += int(seen.sum())
        if not seen.all():
            tables[corpus] = table.filter(~seen)
            locations[corpus] = [rows.locations[corpus][at] for at in np.flatnonzero(~seen)]
    return UnseenRows(LabelledRows(tables, locations, rows.skipped), left_out)


def answer(model: NamedModel, judge: NamedModel, rows: LabelledRows) -> list[Result]:
    """The model's answers, under the class names and the `labels.map` of `judge`."""
    predictor, config = model.predictor, judge.predictor.config
    objective = config.objective()
    predictor.objective = objective.as_rival(with_pattern_of(objective, predictor.objective))
    results: list[Result] = []
    with closing(Scorers(predictor, None)) as scorers:
        for corpus, table in rows.tables.items():
            own_corpus = judge.predictor.corpus_for(corpus)
            languages = config.corpora[own_corpus].languages
            # A model that redacts has learnt to write markers, so the references need them too.
            table = config.pipe(own_corpus, judge.folder).redact(table)
            with progress.track(f"Scoring {model.name}", len(table)) as show:
                try:
                    results += answer_rows(
                        scorers,
                        objective,
                        corpus,
                        table,
                        language=languages.target if languages else None,
                        trained_on=np.empty(0, np.uint64),
                        trained_with=predictor.config.inputs,
                        show=show,
                    )
                except OutOfScopeError as error:
                    if len(rows.tables) == 1:
                        raise InputError(f"{model.name} cannot answer: {error}") from None
                    logger.warning("The comparison leaves out %s: %s", corpus, error)
    return results


def describe_row(result: Result, rows: LabelledRows) -> dict[str, Any]:
    """Where a result's row is, its input and its reference."""
    location = rows.locations[result.corpus][result.row].fields()
    return {
        "corpus": result.corpus,
        **location,
        "input": result.input,
        "reference": result.reference,
    }


def _trained_on(model: NamedModel, corpus: str, table: pa.Table) -> np.ndarray:
    config = model.predictor.config
    objective = config.objective()
    keys = [objective.input_key(table), *objective.former_keys(table, config.inputs)]
    # "My Dog" is no new row to a model that lowercases its input, and trained on "my dog".
    with suppress(OutOfScopeError):
        pipe = config.pipe(model.predictor.corpus_for(corpus), model.folder)
        keys.append(objective.input_key(pipe.infer(roles_only(table))))
    trained_on = np.append(read_trained_on(model.folder), read_transformed_inputs(model.folder))
    # A stored test row may be redacted, and then only `_input` is the hash of what was read.
    seen = [np.isin(hashes, trained_on) for hashes in (table["_input"], *map(table_hashes, keys))]
    return np.asarray(np.any([*seen, known_unredacted(table, trained_on)], axis=0))


def _listed(classes: Sequence[str]) -> str:
    return first_few([f"'{visible(shortened(name, 60))}'" for name in classes])
