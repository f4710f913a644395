"""The rows that a recipe's source has now. Reading them stores nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.corpora.formats.beir import read_documents
from corpusmill.corpora.options import ReadOptions
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import DataSource
from corpusmill.data.chat_rows import MESSAGES, WEIGHTED_MESSAGES, as_messages, type_for
from corpusmill.data.hashing import table_hashes
from corpusmill.data.roles import Roles
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.preprocessing.row_records import hash_rows
from corpusmill.recipe.job import Job
from corpusmill.steps.erasure.hash_set import HashSet
from corpusmill.steps.readings import MUST_PASS_ROWS, Reading
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

# These options choose which text of a row is read. The others must suit the file as it is now.
_CHOICES = ("columns", "encoding", "generated")
_COLUMN_PARAMETER = re.compile(r"data\.([^.]+)\.(?:(train|valid|test)\.)?columns\.(\w+)")


class Layout(NamedTuple):
    """How an earlier run read a corpus."""

    corpus: str
    options: dict[str, Any]
    roles: Roles | None = None
    languages: Languages | None = None


class PresentRows(NamedTuple):
    rows: HashSet
    inputs: HashSet


def layouts_of_reading(reading: Reading) -> Iterator[Layout]:
    if reading.corpus == MUST_PASS_ROWS:
        return
    forms, optional = reading.settings["roles"]
    roles = Roles(tuple(map(tuple, forms)), tuple(optional))
    pair = reading.settings.get("languages")
    for split in reading.settings["data"].values():
        for options in split.get("options", [split]):
            chosen = {name: options.get(name) for name in _CHOICES}
            yield Layout(reading.corpus, chosen, roles, pair and Languages(**pair))


def layouts_of_run(params: Mapping[str, str]) -> Iterator[Layout]:
    """From an MLflow run's parameters, for a run whose reading was deleted without a record."""
    corpora = {name.split(".")[1] for name in params if name.startswith("data.")}
    columns: dict[tuple[str, str | None], dict[str, Any]] = defaultdict(dict)
    for name, value in params.items():
        if found := _COLUMN_PARAMETER.fullmatch(name):
            columns[found[1], found[2]][found[3]] = int(value) if value.isdecimal() else value
    for corpus in sorted(corpora):
        shared = columns.get((corpus, None), {})
        for split in ("train", "valid", "test"):
            yield Layout(corpus, {"columns": shared | columns.get((corpus, split), {}) or None})


def read_present(job: Job, earlier: Iterable[Layout]) -> PresentRows:
    """Read the source as the recipe says, and again in each other way that a run has read it.

    Otherwise a change of `columns` would make every row look deleted.
    """
    rows: list[np.ndarray] = []
    inputs: list[np.ndarray] = []

    def add(layout: Layout, source: DataSource) -> int:
        count = 0
        for table in _tables(job, layout, source):
            for form in _forms(job, table):
                hashes = hash_rows(form)
                rows.append(hashes[:, 0])
                inputs.extend([hashes[:, 1], *_other_input_hashes(job, form)])
            count += len(table)
        if source.is_beir:
            documents = read_documents(source.files[-1], source.options, Counter())
            rows.extend(hash_rows(table)[:, 0] for table in documents)
        return count

    done = []
    with progress.track("Reading the source") as show:
        for corpus, splits in job.parts.items():
            for split, sources in splits.items():
                layout = _completed(job, corpus, Layout(corpus, {}))
                done += [(layout.roles, layout.languages, source) for source in sources]
                if not sum(add(layout, source) for source in sources):
                    raise InputError(
                        f"data.{corpus}.{split}: The source has no rows, so nothing was removed. "
                        "Check it. If they are all to be erased, take it out of the recipe."
                    )
                show(sum(map(len, rows)), "rows")
        # A row that has lost only its label is skipped by a run, but its text is still there.
        unlabelled = [Layout(corpus, {"empty": "keep"}) for corpus in job.parts]
        for layout in [*unlabelled, *earlier]:
            # A corpus that is no longer in the recipe may only have been renamed.
            for corpus in [layout.corpus] if layout.corpus in job.parts else job.parts:
                whole = _completed(job, corpus, layout)
                for source in (each for split in job.parts[corpus].values() for each in split):
                    with suppress(ValueError):  # Such as a column that the source has lost.
                        other = _with_options(source, whole.options)
                        if (whole.roles, whole.languages, other) not in done:
                            done.append((whole.roles, whole.languages, other))
                            add(whole, other)
    return PresentRows(HashSet(rows), HashSet([*rows, *inputs]))


def read_must_pass(job: Job) -> np.ndarray:
    """The `hash_rows` of the file that `promote.must_pass` names."""
    hashes = map(hash_rows, MustPassFile(job).tables())
    return np.concatenate([np.empty((0, 2), np.uint64), *hashes])


def _completed(job: Job, corpus: str, layout: Layout) -> Layout:
    """The layout, with the recipe's roles and languages where it has none of its own."""
    now, roles = job.recipe.objective.roles, layout.roles
    if roles is None or (roles.forms, roles.optional) == (now.forms, now.optional):
        roles = now
    languages = layout.languages or job.recipe.data[corpus].languages
    return Layout(corpus, layout.options, roles, languages)


def _with_options(source: DataSource, options: Mapping[str, Any]) -> DataSource:
    merged = {**source.options.model_dump(), **options}
    generated = merged.pop("generated", source.generated)
    if options.get("columns"):  # An id is no part of a hash, and its column may be gone.
        merged["columns"] = {role: each for role, each in merged["columns"].items() if role != "id"}
    changed = ReadOptions.model_validate(merged)
    return source.model_copy(update={"options": changed, "generated": generated})


def _tables(job: Job, layout: Layout, source: DataSource) -> Iterator[pa.Table]:
    assert layout.roles
    labels = job.recipe.labels
    return read(source, layout.roles, Counter(), languages=layout.languages, labels=labels)


def _forms(job: Job, rows: pa.Table) -> list[pa.Table]:
    """The form in which a conversation is stored depends on the other rows of its corpus.

    So these rows are also given in each other form that can hold them.
    """
    if "messages" not in job.recipe.objective.roles.allowed or "text" in rows.column_names:
        return [rows]
    if job.recipe.objective.roles.are_for_preference:
        return [rows]
    if "messages" not in rows.column_names:
        return [rows, as_messages(rows, WEIGHTED_MESSAGES)]
    kind, conversations = rows["messages"].type, rows["messages"].to_pylist()
    if kind == MESSAGES:
        return [rows, as_messages(rows, WEIGHTED_MESSAGES)]
    plain = [turns for turns in conversations if type_for([turns]) == MESSAGES]
    pairs = [turns for turns in plain if [turn["role"] for turn in turns] == ["user", "assistant"]]
    texts = {
        role: pa.array([turns[position]["content"] for turns in pairs], pa.string())
        for position, role in enumerate(("source", "target"))
    }
    return [rows, pa.table({"messages": pa.array(plain, MESSAGES)}), pa.table(texts)]


def _other_input_hashes(job: Job, rows: pa.Table) -> list[np.ndarray]:
    """What else `trained_on` may know these rows by: in a plug-in task, or in the first release."""
    task = job.recipe.objective
    if not (inputs := task.inputs_in(rows)):
        return []
    keys = [task.input_key(rows)]
    keys += [key for key in task.former_keys(rows, inputs) if not key.equals(keys[0])]
    return list(map(table_hashes, keys))
