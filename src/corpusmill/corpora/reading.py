"""From a reader's batches to tables with one typed column for each role."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.languages import Languages
from corpusmill.config.sections import Labels
from corpusmill.corpora.bookmarks import Bookmarks
from corpusmill.corpora.choosing import format_hint, reader_for
from corpusmill.corpora.columns import CARRIED, GROUP, TASK, ColumnError, locate, select, values_of
from corpusmill.corpora.converting import conversations, preferences, search_rows
from corpusmill.corpora.converting.agreement import agreed
from corpusmill.corpora.converting.conversion import Converter
from corpusmill.corpora.converting.dates import read_dates
from corpusmill.corpora.converting.features import inline_feature_count, split_features
from corpusmill.corpora.converting.label_studio import annotation_rows
from corpusmill.corpora.converting.text_lists import one_row_for_each
from corpusmill.corpora.converting.values import STRINGS, RowError, is_blank, texts
from corpusmill.corpora.reader import BLANK, Batch, Reader, Request
from corpusmill.corpora.row_ids import naming_rows
from corpusmill.corpora.sources import DataSource
from corpusmill.corpora.tagging.layouts import tagged_batches
from corpusmill.data.chat_rows import CALLING_MESSAGES, as_messages, uses_tools
from corpusmill.data.roles import TIME, Roles


def read(
    source: DataSource,
    roles: Roles,
    skipped: Counter[str],
    *,
    languages: Languages | None = None,
    group_by: str | None = None,
    by_time: str | None = None,
    labels: Labels | None = None,
    changed: Counter[str] | None = None,
    bookmarks: Bookmarks | None = None,
) -> Iterator[pa.Table]:
    """The rows of a data source in file order, as tables that are never empty and hold no nulls.

    Each has a column per role and `_line`; also `_id`, `_group` and `_time` if `columns.id`,
    `group_by` and `by_time` are given. Labels may turn into lists midway. Rows that are left out
    are counted in `skipped`, and conversions in `changed`.
    """
    changed = Counter() if changed is None else changed
    options = source.options
    if source.generated:
        # Generated rows are never held out, so they need no group.
        roles, group_by = roles.without(source.generated), None
        wanted = (*roles.in_files, "id")
        columns = {role: each for role, each in (options.columns or {}).items() if role in wanted}
        options = options.model_copy(update={"columns": columns or None})
    request = Request(
        options,
        roles,
        skipped,
        languages,
        group_by,
        labels=labels,
        changed=changed,
        by_time=by_time,
        tools=source.tools,
    )
    yield from agreed(_tables(source, reader_for(source, request), bookmarks), skipped)


def _tables(source: DataSource, reader: Reader, bookmarks: Bookmarks | None) -> Iterator[pa.Table]:
    builder = None
    try:
        request = reader.request
        batches = bookmarks.batches(reader) if bookmarks else reader.batches()
        batches = naming_rows(annotation_rows(batches, request), reader)
        if "spans" in request.roles.in_files:
            batches, request = tagged_batches(batches, reader)
        for batch in batches:
            if len(batch.lines):
                builder = builder or _TableBuilder(batch, request)
                table = builder.table(batch)
                if bookmarks:
                    table = bookmarks.add(batch, table, builder.state())
                if table:
                    yield table
    except ColumnError as error:
        raise reader.fault(None, f"{error}{format_hint(source)}") from None
    except RowError as error:
        raise reader.fault(int(batch.lines[error.index]), str(error), error.role) from None


def read_verbatim(
    source: DataSource, roles: Roles, left_out: Counter[str], languages: Languages | None
) -> Iterator[tuple[Batch, pa.Table | None]]:
    """Each batch with all of its columns as they are stored, and its roles as `read` gives them.

    The table lacks the rows in which a required role is empty, and its `_line` is the position in
    the batch. It is None for a batch without rows, which only tells the columns.
    """
    options = source.options.model_copy(update={"empty": "keep"})
    request = Request(options, roles, left_out, languages, every_column=True, verbatim=True)
    request = replace(request, tools=source.tools)
    reader = reader_for(source, request)
    skipping = options.model_copy(update={"empty": "skip"})
    for_roles = replace(request, options=skipping, skipped=Counter())
    builder = None
    try:
        for batch in reader.batches():
            if not len(batch.lines):
                select(batch.names, request)
                yield batch, None
                continue
            by_position = replace(batch, lines=list(range(len(batch.lines))))
            builder = builder or _TableBuilder(by_position, for_roles)
            yield batch, builder.table(by_position)
    except ColumnError as error:
        raise reader.fault(None, f"{error}{format_hint(source)}") from None
    except RowError as error:
        raise reader.fault(int(batch.lines[error.index]), str(error), error.role) from None


class _TableBuilder:
    """Converts batches to tables. The first batch decides the columns for the file."""

    def __init__(self, first: Batch, request: Request) -> None:
        self._first = first
        self._request = request
        self._selection = select(first.names, request)
        self._converter = Converter(first, self._selection, request)
        self._inline_features: int | None = None

    def table(self, batch: Batch) -> pa.Table:
        self._refuse_columns_missing_from_first_batch(batch)
        columns = self._converter.columns(batch)
        if is_preference := self._request.roles.are_for_preference:
            preferences.separate_prompts(columns)
        if "features" in self._request.roles.allowed and "source" in columns:
            self._split_inline_features(columns)
        if (group := self._request.group_by) and group in columns and GROUP not in columns:
            columns[GROUP] = _group_keys(group, columns[group])
        kept = self._rows_to_keep(columns)
        if "label" in columns and columns["label"].null_count:
            columns["label"] = columns["label"].fill_null(pa.scalar([], STRINGS))
        is_search = self._request.roles.are_for_search
        if is_search:
            search_rows.refuse_unread_columns(batch, self._first, self._selection, self._request)
            columns = search_rows.with_defaults(columns)
            kept = search_rows.only_relevant(columns["relevance"], kept, self._request.skipped)
        if "prompt" in columns:
            columns["messages"] = columns.pop("prompt")
        if is_preference:
            kept = preferences.complete(columns, kept, self._request.skipped)
        elif self._converter.joins_turns or "messages" in columns:
            kept = self._finish_conversations(columns, kept)
        if "tags" in columns:
            _check_tag_counts(columns["tokens"], columns["tags"], kept)
        ordered = {role: columns[role] for role in self._request.roles.allowed if role in columns}
        ordered["_line"] = pa.array(batch.lines, pa.int64())
        ordered |= {name: columns[name] for name in CARRIED if name in columns}
        if TIME in columns:
            ordered[TIME] = read_dates(columns[TIME], kept, str(self._request.by_time))
        if TASK in batch.names:
            ordered[TASK] = texts(values_of(TASK, batch, batch), "id")
        table = pa.table(ordered)
        table = table.filter(kept) if kept.false_count else table
        if "target" in columns and columns["target"].type == STRINGS:
            table = one_row_for_each("target", table, self._request.changed)
        if is_preference:
            return table
        if "messages" in self._request.roles.allowed and uses_tools(table.schema):
            return as_messages(table, CALLING_MESSAGES)
        if is_search and columns["positive"].type == STRINGS:
            return one_row_for_each("positive", table, self._request.changed)
        return table

    def state(self) -> object:
        """All that one batch can change for the later ones."""
        return self._inline_features, self._converter.state()

    def _refuse_columns_missing_from_first_batch(self, batch: Batch) -> None:
        for role in self._request.roles.optional:
            if role == "tools" or role in (self._request.options.columns or {}):
                continue
            if locate(role, batch.names) and not locate(role, self._first.names):
                raise ColumnError(
                    f"'{role}' is missing from the first {len(self._first.lines):,} rows but "
                    "comes later. Give it in the first row too, if only as an empty text."
                )

    def _finish_conversations(self, columns: dict[str, pa.Array], kept: pa.Array) -> pa.Array:
        """Leave all turns in `messages`, and return `kept` without rows that teach nothing."""
        request, role = self._request, "messages" if "messages" in columns else "target"
        if role in columns and not request.verbatim and request.options.empty != "keep":
            is_first = role == "messages" and not columns.keys() & {"system", "history"}
            idle = conversations.have_only_context(columns[role], start_conversation=is_first)
            if count := pc.and_(kept, idle).true_count:
                request.skipped[conversations.NOTHING_TO_LEARN] += count
                kept = pc.and_not(kept, idle)
        if self._converter.joins_turns:
            conversations.join_turns(columns)
        tools = None if request.verbatim else columns.get("tools")
        conversations.check_calls(role, columns["messages"], tools)
        return kept

    def _split_inline_features(self, columns: dict[str, pa.Array]) -> None:
        sources = columns["source"]
        if self._inline_features is None:
            self._inline_features = 0 if "features" in columns else inline_feature_count(sources)
        if self._inline_features:
            bare, columns["features"] = split_features(sources, self._inline_features)
            columns["source"] = bare
            if "target" in columns and columns["target"].type == sources.type:
                copied = pc.equal(columns["target"], sources)
                columns["target"] = pc.if_else(copied, bare, columns["target"])

    def _rows_to_keep(self, columns: dict[str, pa.Array]) -> pa.Array:
        blanks = {role: is_blank(columns[role]) for role in self._selection.required}
        kept = pc.invert(reduce(pc.and_, blanks.values()))
        if kept.false_count:
            self._request.skipped[BLANK] += kept.false_count
        policy = self._request.options.empty
        for role, blank in blanks.items():
            # An empty list is valid here: it means "no answer" or "none of the labels".
            if policy == "keep" or role == "answers":
                continue
            is_label_list = role == "label" and columns[role].type == STRINGS
            empty = pc.and_(kept, columns[role].is_null() if is_label_list else blank)
            if not empty.true_count:
                continue
            if policy == "error":
                problem = f"'{role}' is empty. Fill it in, or set `empty: skip`."
                raise RowError(pc.index(empty, True).as_py(), problem, role)
            self._request.skipped[f"empty {role}"] += empty.true_count
            kept = pc.and_not(kept, empty)
        return kept


def _group_keys(role: str, values: pa.Array) -> pa.Array:
    if values.type == pa.string():
        return values
    key = _text_or_repr if role in ("source", "target", "system") else repr
    return pa.array(map(key, values.to_pylist()), pa.string())


def _text_or_repr(items: list[Any]) -> str:
    """One text is in one group, whether it was read as a text, as a list or as a turn."""
    match items:
        case [str(text)] | [{"content": str(text)}]:
            return text
    return repr(items) if items else ""


def _check_tag_counts(tokens: pa.Array, tags: pa.Array, kept: pa.Array) -> None:
    unequal = pc.not_equal(pc.list_value_length(tokens), pc.list_value_length(tags))
    if (index := pc.index(pc.and_(unequal, kept), True).as_py()) >= 0:
        counts = f"{len(tokens[index])} tokens but {len(tags[index])} tags"
        raise RowError(index, f"there are {counts}. Give each token one tag.", "tags")
