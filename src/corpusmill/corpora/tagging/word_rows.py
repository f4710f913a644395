"""Joining the rows of a table that has one word in each into sentences."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

from corpusmill.corpora.columns import DOCUMENT, GROUP, SENTENCE
from corpusmill.corpora.opening.lines import MAX_ROW_CHARACTERS, ROW_TOO_LONG
from corpusmill.corpora.reader import BLANK, Batch, Reader
from corpusmill.corpora.sql.result import ResultFile
from corpusmill.corpora.tagging.sentences import RoleColumns, Sentence


class _Word(NamedTuple):
    sentence: tuple[str | int, ...]
    """Consecutive words with the same value are one sentence."""
    line: int
    text: str
    tag: str
    carried: tuple[str, ...]


def has_word_rows(tokens: Sequence[Any], tags: Sequence[Any]) -> bool:
    """Whether nearly all of a file's first rows have one tag, outside a list."""
    if holds_lists(tags):
        return False
    rows = zip(tokens, tags, strict=True)
    pairs = [(str(word), str(tag)) for word, tag in rows if word is not None and tag is not None]
    single = sum(len(word.split()) == len(tag.split()) == 1 for word, tag in pairs)
    return single > 1 and 20 * sum(_is_sentence(word, tag) for word, tag in pairs) <= single


def holds_lists(tags: Sequence[Any]) -> bool:
    """Whether any cell is a list or a record, or spells out a list."""
    return any(
        isinstance(tag, list | dict) or (str(tag).startswith("[") and str(tag).endswith("]"))
        for tag in tags
    )


def _is_sentence(words: str, tags: str) -> bool:
    return len(words.split()) == len(tags.split()) > 1


def word_sentences(
    batches: Iterable[Batch], columns: RoleColumns, reader: Reader
) -> Iterator[Sentence]:
    if isinstance(reader.file, ResultFile) and not reader.file.result.is_ordered:
        problem = "each row has one word, so their order matters. Add an ORDER BY to the query."
        raise reader.fault(None, problem)
    words = _words(batches, columns, reader)
    head = [word for _, word in zip(columns.first.lines, words, strict=False)]
    _check_boundaries(head, columns, reader)
    for _, run in groupby(chain(head, words), attrgetter("sentence")):
        yield _sentence(run, reader)
    del reader.skipped[BLANK]  # Blank rows between sentences are layout, as in CoNLL.


def _words(batches: Iterable[Batch], columns: RoleColumns, reader: Reader) -> Iterator[_Word]:
    roles = [role for role in (SENTENCE, DOCUMENT, GROUP) if role in columns.by_role]
    ids, gaps, next_line = dict.fromkeys(roles, ""), 0, 0
    for batch in batches:
        cells = (columns.texts(role, batch) for role in ("tokens", "tags", *roles))
        rows = zip(columns.lines(batch), columns.carried(batch), *cells, strict=True)
        for line, (_, *id_and_time), word, tag, *given in rows:
            # An id may be written only in the first row that it applies to.
            ids |= {role: id_ for role, id_ in zip(roles, given, strict=True) if id_.strip()}
            if not (word + tag).strip():
                continue
            # Readers leave out blank rows, so they show as a gap in the line numbers.
            gaps += line > next_line and SENTENCE not in ids
            next_line = line + 1 + word.count("\n")
            if not tag.strip():
                raise reader.fault(line, f"{word!r:.80} has no tag. Write O for no entity.", "tags")
            if word.strip():
                carried = (ids.get(GROUP, ""), *id_and_time)
                yield _Word((gaps, *ids.values()), line, word, tag, carried)
            elif reader.options.empty == "error":
                problem = "'tokens' is empty. Fill it in, or set `empty: skip`."
                raise reader.fault(line, problem, "tokens")
            else:
                reader.skipped["empty tokens"] += 1


def _check_boundaries(head: list[_Word], columns: RoleColumns, reader: Reader) -> None:
    runs = [next(run) for _, run in groupby(head, attrgetter("sentence"))]
    if SENTENCE not in columns.by_role:
        if len(runs) in (1, len(head)):
            raise reader.fault(
                None,
                "each row has one word, but nothing says where a sentence ends. Name the column "
                "that does in `columns: {sentence_id: NAME}`, or put a blank row after each "
                'sentence. If each word does stand alone, write it as a list, such as ["Oslo"].',
            )
    elif 2 * len(runs) > len(head):
        seen = set()
        for word in runs:
            if word.sentence in seen:
                raise reader.fault(
                    word.line,
                    "this word is apart from the earlier words of its sentence. Sort the rows by "
                    "sentence and position, or correct `columns.sentence_id`.",
                )
            seen.add(word.sentence)


def _sentence(words: Iterator[_Word], reader: Reader) -> Sentence:
    first, size = next(words), 0
    sentence = Sentence(first.line, [], [], first.carried)
    for word in chain([first], words):
        if (size := size + len(word.text)) > MAX_ROW_CHARACTERS:
            raise reader.fault(word.line, f"{ROW_TOO_LONG} Check `columns.sentence_id`.")
        several = _is_sentence(word.text, word.tag)
        sentence.tokens.extend(word.text.split() if several else [word.text.strip()])
        sentence.tags.extend(word.tag.split() if several else [word.tag.strip()])
    return sentence
