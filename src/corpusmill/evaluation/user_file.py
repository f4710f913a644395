"""Reads a file that a user gives to a trained model, the way that the model's recipe read its own.

The file is read in place: nothing of it is written to the store.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import ValidationError

from corpusmill.config.sections import Labels
from corpusmill.corpora.columns import ColumnError
from corpusmill.corpora.converting.values import RowError
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.corpora.reader import Batch
from corpusmill.corpora.reading import read, read_verbatim
from corpusmill.corpora.sources import DataSource, resolve
from corpusmill.data.roles import Roles
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.relabelling import LABEL_ROLES
from corpusmill.utils.errors import InputError

# These describe one kind of file, so they carry over only to a file with the same extension.
_LAYOUT_OPTIONS = set(ReadOptions.model_fields) - {"columns", "encoding", "empty", "tools"}

_Options = dict[str, Any]
"""Keys of a recipe's split."""


@dataclass(frozen=True)
class UserFile:
    location: str
    """A path, a glob or a URL."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a recipe's split that the user gave, such as `columns`. They always apply."""
    corpus: str | None = None
    """The model's corpus that the file is like."""


class Rows(NamedTuple):
    source: DataSource
    table: pa.Table
    """As `corpora.reading.read` gives it."""


class _Reading(NamedTuple):
    """One way to read the file."""

    options: _Options
    group_by: str | None


class ModelFileReader:
    """Finds a file's columns: by the recipe's own `columns` where they fit, else by role name."""

    def __init__(self, config: ExportConfig, recipe: Mapping[str, Any], corpus: str) -> None:
        """`recipe` is `settings` of the model card, or empty. `corpus` is one of the model's."""
        self._config, self._recipe, self._corpus = config, recipe, corpus
        self._task_roles = config.objective().roles
        self._languages = config.corpora[corpus].languages

    def tables(
        self, file: UserFile, skipped: Counter[str], roles: Roles | None = None
    ) -> Iterator[Rows]:
        """Stream the rows, and count those left out. By default, `roles` are all the task's."""
        roles = roles or self._task_roles
        sources, group_by = self._choose(
            file, roles, lambda source, group_by: self._read(source, roles, group_by, Counter())
        )
        for source in sources:
            try:
                for table in self._read(source, roles, group_by, skipped):
                    yield Rows(source, table)
            except InputError as error:
                raise _with_flags(error) from None

    def verbatim_sources(self, file: UserFile, roles: Roles) -> list[DataSource]:
        """The data sources for `verbatim`, with the options under which they fill `roles`."""

        def tables(source: DataSource, _: str | None) -> Iterator[pa.Table]:
            batches = read_verbatim(source, roles, Counter(), self._languages)
            return (table for _, table in batches if table is not None)

        return self._choose(file, roles, tables)[0]

    def verbatim(
        self, source: DataSource, roles: Roles, left_out: Counter[str]
    ) -> Iterator[tuple[Batch, pa.Table | None]]:
        """Stream every row with every column, as `corpora.reading.read_verbatim` does."""
        try:
            yield from read_verbatim(source, roles, left_out, self._languages)
        except InputError as error:
            raise _with_flags(error) from None

    def named_columns(self, role: str | None = None) -> list[str]:
        """The names of all columns that the recipe gives this role, or any role."""
        corpora = self._recipe.get("data", {}).values()
        splits = [split for corpus in corpora for split in _split_options(corpus)]
        named = (each for split in splits for each in split["columns"].items())
        return [name for own, name in named if isinstance(name, str) and role in (None, own)]

    def _read(
        self, source: DataSource, roles: Roles, group_by: str | None, skipped: Counter[str]
    ) -> Iterator[pa.Table]:
        if not source.tools and (tools := self._config.task_config.get("tools")):
            source = source.model_copy(update={"tools": tools})
        return read(
            source,
            roles,
            skipped,
            languages=self._languages,
            group_by=group_by,
            labels=_label_settings(self._config),
        )

    def _choose(
        self,
        file: UserFile,
        roles: Roles,
        tables_of: Callable[[DataSource, str | None], Iterator[pa.Table]],
    ) -> tuple[list[DataSource], str | None]:
        """The first reading that gives the first rows all the roles that the model needs."""
        first = self.sources(file, file.options)[0]
        errors: list[tuple[_Reading, InputError]] = []
        for reading in self._readings(file, first.files[0].extension, roles):
            try:
                sources = self.sources(file, reading.options)
                tables = tables_of(sources[0], reading.group_by)
                if (table := next(tables, None)) is not None:
                    self._check_optional_inputs(sources[0], table, roles)
                return sources, reading.group_by
            except InputError as error:
                if isinstance(error.__context__, RowError):  # The columns fit, and a cell is bad.
                    raise _with_flags(error) from None
                errors.append((reading, error))
        raise _with_flags(_most_telling(errors, file))

    def _readings(self, file: UserFile, extension: str, roles: Roles) -> list[_Reading]:
        """From the most like the recipe's to the plainest."""
        corpora = self._recipe.get("data", {})
        in_order = sorted(corpora, key=lambda name: name != self._corpus)
        splits = [_split_options(corpora[name]) for name in in_order]
        candidates, by_position = [], []
        for of_corpus in splits:
            by_name, positional = _candidates(of_corpus, extension, roles)
            candidates += by_name
            by_position += positional
        # Positions fit any table, so a header that names the roles must come before them.
        candidates += [{"columns": {}}, *by_position]
        # UTF-8 comes first, because most other encodings would accept its bytes too.
        encodings = dict.fromkeys([None, *(own.get("encoding") for own in chain(*splits))])
        group_by = (self._recipe.get("holdout") or {}).get("group_by")
        readings: list[_Reading] = []
        for encoding, options, group in product(encodings, candidates, (group_by, None)):
            columns = {**options["columns"], **file.options.get("columns", {})}
            merged = {**options, "encoding": encoding, **file.options, "columns": columns}
            reading = _Reading({key: v for key, v in merged.items() if v not in (None, {})}, group)
            if reading not in readings:
                readings.append(reading)
        return readings

    def sources(self, file: UserFile, options: Mapping[str, Any]) -> list[DataSource]:
        """The files that the location names, each with these keys of a recipe's split."""
        # Beside line-aligned files, as in `--set target=FILE`, the location is the model's input.
        file_roles = set(self._task_roles.allowed) - set(ReadOptions.model_fields)
        is_aligned = not file_roles.isdisjoint(options)
        role = next(iter(self._config.inputs), "path") if is_aligned else "path"
        try:
            return resolve(Split.model_validate({role: file.location, **options}), ReadOptions())
        except ValidationError as error:
            detail = error.errors()[0]
            problem = detail["msg"].removeprefix("Value error, ")
            key = ".".join(map(str, detail["loc"])) or "--set"
            raise _with_flags(InputError(f"{key}: {problem}")) from None
        except InputError as error:
            raise _with_flags(error) from None

    def _check_optional_inputs(self, source: DataSource, table: pa.Table, roles: Roles) -> None:
        """A model that trained on pairs of texts must not be given the first texts alone."""
        for role in self._config.inputs:
            if role in roles.optional and role not in table.column_names:
                problem = f"the model also needs the role '{role}'. Add `--column {role}=NAME`."
                raise InputError.at(source.name, None, problem)


def label_scheme(config: ExportConfig) -> LabelScheme | None:
    """How the model reads labels, with its `labels.map`. None if its task has no labels."""
    if not set(LABEL_ROLES) & set(config.objective().roles.allowed):
        return None
    try:
        return LabelScheme.model_validate(config.task_config.get("labels"))
    except ValidationError:
        return None  # A plug-in task may read its labels in its own way.


def _label_settings(config: ExportConfig) -> Labels | None:
    """What a reader needs to decide whether class ids stay ids."""
    if (scheme := label_scheme(config)) is None:
        return None
    names = None if scheme.notation == "name" else scheme.positions or scheme.names
    return Labels.model_construct(kind=scheme.kind, names=names, map=scheme.map)


def _split_options(corpus: Mapping[str, Any]) -> list[_Options]:
    """The settings of each split of a recipe's corpus, with those that it takes from the corpus."""
    return [
        {**corpus, **split, "columns": corpus.get("columns", {}) | split.get("columns", {})}
        for split in filter(None, map(corpus.get, ("test", "valid", "train")))
    ]


def _candidates(
    splits: list[_Options], extension: str, roles: Roles
) -> tuple[list[_Options], list[_Options]]:
    """The options to try for a corpus: those with columns by name, and those by position."""
    by_name, by_position = [], []
    for split in splits:
        columns = {r: c for r, c in split["columns"].items() if r in (*roles.in_files, "id")}
        is_like = any(DataFile(path).extension == extension for path in split.get("path", ()))
        layout = {key: split[key] for key in _LAYOUT_OPTIONS & set(split) if is_like}
        if split.get("header") is not False and not any(type(c) is int for c in columns.values()):
            for some, options in product(_subsets(columns), (layout, {})):
                by_name.append({**options, "columns": some})
        elif is_like:
            by_position.append({**layout, "columns": columns})
    return sorted(by_name, key=lambda each: -len(each["columns"])), by_position


def _subsets(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Largest first, since a file may have some of the recipe's columns under their role's name."""
    sizes = range(len(columns), -1, -1)
    return map(dict, chain.from_iterable(combinations(columns.items(), size) for size in sizes))


def _most_telling(errors: list[tuple[_Reading, InputError]], file: UserFile) -> InputError:
    """Of the readings that assume least, an error in the file itself, else the missing column."""
    plain = [
        (reading, error)
        for reading, error in errors
        if not reading.group_by and set(reading.options) <= {"columns", *file.options}
    ]
    plain.sort(key=lambda each: len(each[0].options.get("columns", ())))
    in_file = (error for _, error in plain if not isinstance(error.__context__, ColumnError))
    return next(in_file, plain[0][1])


def _with_flags(error: InputError) -> InputError:
    """A reader's hints name the keys of a recipe, and these commands take flags."""

    def as_columns(found: re.Match[str]) -> str:
        roles = re.findall(r"(\w+): NAME", found[1])
        return f"Add `{' '.join(f'--column {role}=NAME' for role in roles)}`"

    message = re.sub(r"Set `columns: \{(.*?)\}`", as_columns, str(error))
    message = message.replace(" Paths are relative to the recipe.", "")
    message = message.replace("`columns`", "`--column`")
    message = re.sub(r"^columns: (.*); write `role: column`", r"--column: \1", message)
    message = re.sub(r"`encoding: ([\w-]+)`", r"`--encoding \1`", message)
    message = re.sub(
        r"`encoding`(, probably to [\w-]+)? \(.*? for init\)", r"`--encoding`\1", message
    )
    options = "|".join(ReadOptions.model_fields)
    message = re.sub(rf"`({options}): ([^`]+)`", r"`--set \1=\2`", message)
    return InputError(message.replace(" set `--set", " add `--set"))
