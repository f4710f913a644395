"""The recipe's settings for data files."""

import io
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from corpusmill.config.settings import Settings, recipe_folder
from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.reader import READERS
from corpusmill.corpora.sql.statement import check_is_one_select
from corpusmill.data.roles import ALL_ROLES
from corpusmill.utils import named_files
from corpusmill.utils.errors import suggest
from corpusmill.utils.urls import is_url

QUERY_OPTIONS = ("columns", "empty", "tools")
"""The `ReadOptions` that apply to a query's result too."""
_PLACEHOLDER = re.compile(r"(\{\{|\}\})|\{([^{}]+)\}")
_DATABASE_URL = re.compile(r"(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?://")


class Template(Settings):
    """Text put together from several columns."""

    template: str
    """Text in which `{column}` stands for that column's value. `{{` and `}}` are braces."""

    @field_validator("template")
    @classmethod
    def _names_a_column(cls, template: str) -> str:
        if not any(column for _, column in _PLACEHOLDER.findall(template)):
            raise ValueError("A template needs at least one {column}.")
        if {"{", "}"} & set(_PLACEHOLDER.sub("", template)):
            raise ValueError("A brace is not closed. Write {{ or }} for a brace in the text.")
        return template

    def segments(self) -> tuple[list[str], list[str]]:
        """The n + 1 literal texts, and the n columns between them."""
        first, *rest = _PLACEHOLDER.split(self.template)
        texts, columns = [first], []
        for brace, column, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            if brace:
                texts[-1] += brace[0] + text
            else:
                columns.append(column)
                texts.append(text)
        return texts, columns


Column = str | int | Template | list[str | int]


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) or (type(value) is int and value >= 0)


def _column(value: Any) -> Any:
    """Validate before pydantic does, which would report one error for each type of the union."""
    if isinstance(value, dict):
        return Template.model_validate(value)
    if isinstance(value, Template) or _is_reference(value):
        return value
    if isinstance(value, list) and all(map(_is_reference, value)):
        return value
    raise ValueError('Give a column name, a position from 0, a dotted path or {template: "..."}.')


def _absolute(location: str, info: ValidationInfo) -> str:
    if _DATABASE_URL.match(location):
        raise ValueError(
            "This is a database's URL. Put it into an environment variable, and write "
            '{sql: "SELECT ...", url_env: VARIABLE}.'
        )
    location = location.removeprefix("file://")
    if member := member_at(location):
        return f"{location.partition('::')[0]}::{_absolute(member.archive, info)}"
    return location if is_url(location) else str(recipe_folder(info) / Path(location).expanduser())


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_text), AfterValidator(_absolute)]
Locations = Annotated[list[Location], BeforeValidator(_as_list)]


class ReadOptions(Settings):
    """How to read a file, needed only where the file leaves it open."""

    columns: dict[str, Annotated[Column, BeforeValidator(_column)]] | None = None
    """For each role: a column name, a position from 0, a dotted path or `{template: "..."}`.
    `label` also takes a list of 0/1 columns, and `negative` a list of columns of documents.
    `[]` leaves an optional role unfilled.
    `id` names a column that identifies a row in reports, and that no model sees."""
    tools: Location | None = None
    """A JSON file with the tools of every conversation that has none of its own."""
    format: str | None = None
    """The reader, such as `tsv`, `conll` or `beir`. By default the file's extension decides."""
    header: bool | None = None
    """Whether a table starts with a row of column names."""
    quoting: Literal["csv", "backslash", "none"] | None = None
    """`csv`: quotes wrap a cell and `""` is one quote. `backslash`: so is `\\"`. `none`: quotes
    are ordinary text."""
    delimiter: str | None = None
    """The character between the cells of a row."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252` or `utf-16`. The default is UTF-8."""
    sheet: str | None = None
    """The worksheet to read, where a workbook has several that fit."""
    table: str | None = None
    """The table or view to read, where a SQLite database has several that fit."""
    extra_cells: Literal["error", "ignore"] | None = None
    """What becomes of cells past a table's last column. By default they stop the run."""
    empty: Literal["skip", "keep", "error"] | None = None
    """What becomes of a row with an empty required role. The default is to skip and count it."""
    reader_options: dict[str, Any] | None = None
    """Options for a reader of your own. Files that they name are relative to the recipe."""

    @field_validator("reader_options")
    @classmethod
    def _locate_files(cls, options: dict[str, Any] | None, info: ValidationInfo) -> Any:
        return to_jsonable_python(named_files.locate(options, recipe_folder(info)))

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, Column] | None) -> dict[str, Column] | None:
        for role, column in (columns or {}).items():
            if role not in (known := (*ALL_ROLES, "id")):
                raise ValueError(
                    f"'{role}' is not a role; write `role: column`. {suggest(role, known)}"
                )
            if isinstance(column, list) and column and role not in ("label", "negative"):
                raise ValueError(
                    "Only `label` and `negative` take a list of columns. To join texts, write "
                    f'`{role}: {{template: "{{a}} {{b}}"}}`.'
                )
        return columns

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None:
            READERS.find(name)
        return name

    @field_validator("quoting", mode="before")
    @classmethod
    def _boolean_quoting(cls, quoting: Any) -> Any:
        return ("csv" if quoting else "none") if isinstance(quoting, bool) else quoting

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("Give one character other than a quote or a line end, or `tab`.")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"Unknown encoding '{encoding}'. Common ones are utf-8, utf-16 and cp1252."
            ) from None
        return encoding


class Split(ReadOptions):
    """The rows of `train`, `valid` or `test`: `path`, `sql`, or a line-aligned file a role."""

    path: Locations = Field(default=[])
    """Paths, globs or URLs of files that each hold whole rows."""
    sql: str | None = None
    """A SELECT query, whose result is read like a table."""
    url_env: str | None = None
    """With `sql`: the name of the environment variable that holds the database's URL."""
    source: Locations = Field(default=[])
    """Line-aligned input texts. Without `target`, they are the targets too."""
    target: Locations = Field(default=[])
    """Line-aligned output texts."""
    features: Locations = Field(default=[])
    """One line-aligned file for each word feature of the source."""
    text: Locations = Field(default=[])
    """Line-aligned texts."""
    text_pair: Locations = Field(default=[])
    """Line-aligned second texts."""
    label: Locations = Field(default=[])
    """Line-aligned labels."""
    tokens: Locations = Field(default=[])
    """Line-aligned sentences, with white space between the tokens."""
    tags: Locations = Field(default=[])
    """Line-aligned tags, one for each token."""
    question: Locations = Field(default=[])
    """Line-aligned questions."""
    context: Locations = Field(default=[])
    """Line-aligned passages."""
    answers: Locations = Field(default=[])
    """Line-aligned answers, each a span of its passage."""

    _folder: Path | None = PrivateAttr(default=None)

    @property
    def folder(self) -> Path:
        """The recipe's folder, where a relative path in the database's URL starts."""
        return self._folder or Path.cwd()

    @field_validator("sql")
    @classmethod
    def _one_select(cls, sql: str | None) -> str | None:
        if sql is not None:
            check_is_one_select(sql)
        return sql

    @field_validator("url_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise ValueError(
                "Give the name of an environment variable, such as TICKETS_DB, without a $. "
                "The URL goes into that variable, and never into the recipe."
            )
        return name

    @model_validator(mode="before")
    @classmethod
    def _bare_paths(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str | Path | list | tuple) else data

    @model_validator(mode="after")
    def _one_kind_of_source(self, info: ValidationInfo) -> Self:
        if bool(self.sql) != bool(self.url_env):
            raise ValueError(
                "Give both `sql` and `url_env`, the environment variable with the database's URL."
            )
        if sum(map(bool, (self.path, self.aligned(), self.sql))) != 1:
            raise ValueError(
                "Give either `path`, or line-aligned files such as `source` and `target`, or "
                "`sql`. The columns of a table go under `columns`."
            )
        if self.sql:
            for name in ReadOptions.model_fields:
                if name not in QUERY_OPTIONS and getattr(self, name) is not None:
                    raise ValueError(f"`{name}` is for files, and not for `sql`. Remove it.")
            self._folder = self._folder or recipe_folder(info)
        return self

    def aligned(self) -> dict[str, list[str]]:
        roles = (role for role in ALL_ROLES if role not in ReadOptions.model_fields)
        return {role: files for role in roles if (files := getattr(self, role, None))}
