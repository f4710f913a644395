"""Choosing how a file's rows become sentences of tagged words."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from corpusmill.corpora.columns import GROUP, SENTENCE, TASK, select
from corpusmill.corpora.reader import Batch, Reader, Request
from corpusmill.corpora.tagging.sentences import RoleColumns, sentence_batches
from corpusmill.corpora.tagging.span_records import holds_spans
from corpusmill.corpora.tagging.span_rows import span_sentences
from corpusmill.corpora.tagging.word_rows import has_word_rows, holds_lists, word_sentences
from corpusmill.data.roles import ID, TIME


def tagged_batches(batches: Iterator[Batch], reader: Reader) -> tuple[Iterator[Batch], Request]:
    """Batches with a sentence in each row, and the request that finds their columns."""
    request = reader.request
    filled = (batch for batch in batches if len(batch.lines))
    if (first := next(filled, None)) is None:
        return filled, request
    batches, by_role = chain([first], filled), dict(select(first.names, request).columns)
    if request.group_by in by_role and request.group_by not in ("tokens", "tags"):
        by_role[GROUP] = by_role[request.group_by]
    if "sentence_id" in by_role:
        by_role[SENTENCE] = by_role["sentence_id"]
    if TASK in first.names:
        by_role[TASK] = TASK
    columns = RoleColumns(by_role, first, reader)
    if "tags" in by_role and holds_spans(columns.values("tags", first)):
        by_role = {**by_role, "text": by_role["tokens"], "spans": by_role["tags"]}
    if "spans" in by_role:
        sentences = span_sentences(batches, replace(columns, by_role=by_role), reader)
    elif _has_one_word_a_row(columns):
        sentences = word_sentences(batches, columns, reader)
    else:
        return batches, request
    converted = sentence_batches(sentences, with_tasks=TASK in by_role and "spans" in by_role)
    options = request.options.model_copy(update={"columns": {"id": ID} if ID in by_role else None})
    group_by = GROUP if GROUP in by_role else request.group_by
    by_time = TIME if TIME in by_role else None
    return converted, replace(request, options=options, group_by=group_by, by_time=by_time)


def _has_one_word_a_row(columns: RoleColumns) -> bool:
    tokens, tags = (columns.values(role, columns.first) for role in ("tokens", "tags"))
    if "sentence_id" in columns.by_role:
        return not holds_lists(tags)
    return has_word_rows(tokens, tags)
