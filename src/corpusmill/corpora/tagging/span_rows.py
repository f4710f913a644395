"""Reading rows of a text and its character spans as sentences of tagged words."""

from collections.abc import Iterable, Iterator
from typing import Any

from corpusmill.corpora.columns import TASK, VERDICT, ColumnError, values_of
from corpusmill.corpora.converting.label_studio import has_tasks
from corpusmill.corpora.converting.values import as_list, as_text
from corpusmill.corpora.reader import Batch, Reader
from corpusmill.corpora.tagging.sentences import RoleColumns, Sentence
from corpusmill.corpora.tagging.span_records import spans_in
from corpusmill.corpora.tagging.span_tags import tag_words

FROM_SPANS = "text with character spans split into words"
"""Counted in `Request.changed`. A model that trains on such rows splits its inputs alike."""
MAYBE_UNANNOTATED = "taken to have no entity, though doccano exports unannotated texts alike"


def span_sentences(
    batches: Iterable[Batch], columns: RoleColumns, reader: Reader
) -> Iterator[Sentence]:
    _refuse_path_into_annotations(columns)
    is_doccano = "Comments" in columns.names
    for batch in batches:
        rows = zip(
            columns.lines(batch),
            columns.texts("text", batch),
            columns.values("spans", batch),
            columns.carried(batch),
            columns.optional(TASK, batch),
            _verdicts(batch, columns),
            strict=True,
        )
        for line, text, cell, carried, task, verdict in rows:
            if verdict in ("reject", "ignore"):  # Prodigy keeps these examples in its export.
                reader.skipped["rejected or ignored example"] += 1
                continue
            if _is_empty(cell):
                # Prodigy and Label Studio leave out the spans of a finished text that has none.
                if not (verdict == "accept" or TASK in batch.names or _keeps_empty(line, reader)):
                    continue
                cell = []
            try:
                spans = spans_in(cell)
                tokens, tags, changes = tag_words(text, spans, from_browser=is_doccano)
            except ValueError as error:
                raise reader.fault(line, f"'spans' {error}") from None
            if is_doccano and not spans:
                changes.add(MAYBE_UNANNOTATED)
            reader.changed.update([FROM_SPANS, *changes])
            yield Sentence(line, tokens, tags, carried, task)


def _refuse_path_into_annotations(columns: RoleColumns) -> None:
    is_label_studio = TASK not in columns.names and has_tasks(columns.first)
    if is_label_studio and str(columns.by_role["spans"]).startswith("annotations"):
        raise ColumnError(
            "a path into `annotations` would read a cancelled task as a text without entities. "
            "Set `spans: annotations`."
        )


def _verdicts(batch: Batch, columns: RoleColumns) -> list[Any]:
    """Prodigy's `answer`. Where files were joined, the first batch may lack it."""
    if "answer" in batch.names and "answer" not in columns.names:
        return as_list(values_of("answer", batch, batch))
    return columns.optional(VERDICT, batch)


def _is_empty(cell: Any) -> bool:
    return not isinstance(cell, list | tuple | dict) and not as_text(cell).strip()


def _keeps_empty(line: int, reader: Reader) -> bool:
    """Apply `empty`. Kept, a text that nobody annotated teaches the model to miss entities."""
    if reader.options.empty == "error":
        problem = "'spans' is empty. Write [] for a text without entities, or set `empty: skip`."
        raise reader.fault(line, problem)
    if reader.options.empty != "keep":
        reader.skipped["empty spans"] += 1
    return reader.options.empty == "keep"
