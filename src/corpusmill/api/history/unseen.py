"""Has one or two models answer the rows that none of them trained on."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.api.history.models import NamedModel
from corpusmill.corpora.formats.beir import read_documents
from corpusmill.data.chat_rows import with_structures
from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.data.prepared import COLLECTION
from corpusmill.data.shards import cut, write_shard
from corpusmill.evaluation.answering import answer_corpora, are_known
from corpusmill.evaluation.labelled_rows import LabelledRows, read_labelled
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.user_file import UserFile
from corpusmill.models.layout import read_trained_on, read_transformed_inputs
from corpusmill.objectives.causal_lm.scoring import TOOL_CALLS
from corpusmill.objectives.common.collection import Collection
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.objectives.common.scoring import Case
from corpusmill.preprocessing.collection import distinct_documents
from corpusmill.preprocessing.redacting import redacted_errors
from corpusmill.report.content import first_few, shortened, visible
from corpusmill.steps.evaluate import with_pattern_of
from corpusmill.steps.trained_inputs import has_known_target, transformed_hashes
from corpusmill.store import Artifact
from corpusmill.transforms.columns import have_calls
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError, OutOfScopeError
from corpusmill.utils.urls import without_secrets

logger = logging.getLogger(__name__)


class UnseenRows(NamedTuple):
    rows: LabelledRows
    trained_on: int
    """How many rows were left out, because a model trained on their input or their group."""


def read_file(file: UserFile, model: NamedModel, scratch: Path) -> LabelledRows:
    """Read a file as the model's recipe would, and refuse one that has none of its classes.

    For a search model, the file's documents are written into the empty folder `scratch`.
    """
    config = model.predictor.config
    corpus = model.predictor.corpus_for(file.corpus)
    pipe = config.pipe(corpus, model.folder)
    with redacted_errors(pipe):
        rows = read_labelled(file, config, model.recipe, corpus)
        if isinstance(config.objective(), Retrieval):
            rows = rows._replace(collections={corpus: _collection_of(rows, pipe, scratch)})
    for redaction in pipe.redactions:
        rows.locations[corpus] = [
            each._replace(id=each.id and redaction.redact_text(each.id))
            for each in rows.locations[corpus]
        ]
    if config.task == "causal-lm" and _has_calls(rows.tables[corpus]):
        # Also for a model that never learnt any, as in a run that has it as its rival.
        config.task_config[TOOL_CALLS] = True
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


def _has_calls(rows: pa.Table) -> bool:
    return "messages" in rows.column_names and bool(have_calls(rows, "messages").any())


def _collection_of(rows: LabelledRows, pipe: Pipe, scratch: Path) -> Collection:
    """All documents of the file, as a run would collect them: also those of its training rows."""
    in_folders = (
        table
        for source in rows.beir_sources
        for table in read_documents(source.files[-1], source.options, Counter())
    )
    for number, table in enumerate(chain(rows.tables.values(), cut(in_folders))):
        write_shard(table, scratch / "read" / COLLECTION / f"{number:06}.parquet")
    shards: list[Path] = []
    for table in distinct_documents(Artifact.of(scratch / "read"), pipe, scratch):
        shards.append(scratch / f"{len(shards):06}.parquet")
        write_shard(table, shards[-1])
    return Collection(shards)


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
    return UnseenRows(rows._replace(tables=tables, locations=locations), left_out)


def answer(model: NamedModel, judge: NamedModel, rows: LabelledRows) -> list[Result]:
    """The model's answers, under the class names and the `labels.map` of `judge`."""
    predictor, config = model.predictor, judge.predictor.config
    objective = config.objective()
    predictor.objective = objective.as_rival(with_pattern_of(objective, predictor.objective))
    tables, languages = {}, {}
    for corpus, table in rows.tables.items():
        own_corpus = judge.predictor.corpus_for(corpus)
        # A model that redacts has learnt to write markers, so the references need them too.
        tables[corpus] = config.pipe(own_corpus, judge.folder).redact(table)
        pair = config.corpora[own_corpus].languages
        languages[corpus] = pair.target if pair else None

    def cannot_answer(corpus: str, error: OutOfScopeError) -> None:
        if len(tables) == 1:
            raise InputError(f"{model.name} cannot answer: {error}") from None
        logger.warning("The comparison leaves out %s: %s", corpus, error)

    return answer_corpora(
        predictor,
        objective,
        tables,
        settings=None,
        languages=languages,
        trained_on=np.empty(0, np.uint64),
        title=f"Scoring {model.name}",
        cannot_answer=cannot_answer,
        collections=rows.collections,
    )


def describe_row(result: Result, rows: LabelledRows) -> dict[str, Any]:
    """Where a result's row is, its input and its reference."""
    location = rows.locations[result.corpus][result.row].fields()
    return {
        "corpus": result.corpus,
        **location,
        "input": with_structures(result.input),
        "reference": result.reference,
    }


def _trained_on(model: NamedModel, corpus: str, table: pa.Table) -> np.ndarray:
    predictor = model.predictor
    hashes = np.append(read_trained_on(model.folder), read_transformed_inputs(model.folder))
    seen = are_known(predictor.objective, table, hashes, predictor.config.inputs)
    # A stored test row may be redacted, and then its text has another hash than `_input`.
    seen |= np.isin(table_hashes(predictor.objective.input_key(table)), hashes)
    with suppress(OutOfScopeError):
        seen |= np.isin(transformed_hashes(predictor, corpus, table), hashes)
    return np.asarray(seen | has_known_target(model.folder, table))


def _listed(classes: Sequence[str]) -> str:
    return first_few([f"'{visible(shortened(name, 60))}'" for name in classes])
