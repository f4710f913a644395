"""What the sampled values of one column look like: text, classes, numbers, spans or chats."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.converting.conversations import is_conversation
from corpusmill.corpora.converting.label_cells import plain_flag
from corpusmill.corpora.converting.values import as_text
from corpusmill.corpora.tagging.span_records import holds_spans
from corpusmill.objectives.common.tag_schemes import are_prefixed
from corpusmill.transforms.unspaced import LETTERS

# Below this many rows, a column of classes need not repeat any.
_FEW_ROWS = 20
_ID_NAME = r"(.*_)?(q?id\d?|idx|index|uuid)|unnamed:_0|_*index_level_0_*"
_CAMEL_CASE_ID = re.compile(r".*[a-z]I[dD]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_GRADE = re.compile(r"(?i)-?\d(\.0)?|true|false")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b.*")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+|\w+://\S+")
_FLAGS = {"0", "1", "true", "false", "yes", "no", "x"}
_LETTER = re.compile(r"[^\W\d_]")
_UNSPACED_LETTER = re.compile(f"[{LETTERS}]")
SENTENCE_ENDS = tuple(".?!\u3002\uff1f\uff01\u0964\u061f")


def word_count(text: str) -> float:
    """In scripts without spaces, such as Chinese and Thai, two letters count as a word."""
    spaced, letters = _UNSPACED_LETTER.subn(" ", text)
    return len(spaced.split()) + letters / 2


def _is_wordy(text: str) -> bool:
    """Whether this is language, and not a number, a date, an id or an address."""
    if sum(map(str.isalpha, text)) <= len(re.findall(r"\d+", text)):
        return False
    return not (text.isascii() and " " not in text and re.search(r"[\d_/@]", text))


def _texts_in(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case list(items):
                pending += items
            case dict(record):
                pending += record.values()


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """The column's name or dotted path; its position in a table without a header."""
    position: int
    values: list[Any]
    """One for each sampled row, or None. Lists that a table holds as text are parsed."""
    usual_name: str = ""
    """Such as "label", if an annotation tool says that the column is one."""

    @cached_property
    def own_name(self) -> str:
        """Of a dotted path, only the last component."""
        return plain_name(self.name.rpartition(".")[2])

    @property
    def typed_name(self) -> str:
        """The name as it can be pasted into a command: on one line, without control characters."""
        return self.name if self.name.isprintable() else repr(self.name)[1:-1]

    def is_named(self, pattern: str) -> bool:
        return any(
            re.fullmatch(pattern, name)
            for name in (self.own_name, self.usual_name or self.own_name)
        )

    @cached_property
    def filled(self) -> list[Any]:
        return [value for value in self.values if value not in (None, "", [])]

    @cached_property
    def items(self) -> list[str]:
        """The single values and the items of lists, as text. Empty if there are records."""
        items = [item for v in self.filled for item in (v if isinstance(v, list) else [v])]
        if any(isinstance(item, list | dict | bytes) for item in items):
            return []
        return [text for item in items if (text := as_text(item).strip())]

    @cached_property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.items))

    @cached_property
    def _some(self) -> list[str]:
        return self.distinct[:: len(self.distinct) // 500 + 1]

    def _share(self, test: Callable[[str], object]) -> float:
        return fmean(bool(test(text)) for text in self._some) if self._some else 0

    @cached_property
    def mean_words(self) -> float:
        return fmean(map(word_count, self._some)) if self._some else 0

    @cached_property
    def has_ids(self) -> bool:
        """Sentences under `id` are Indonesian."""
        is_named = self.is_named(_ID_NAME) or bool(_CAMEL_CASE_ID.fullmatch(self.name))
        return is_named and self.mean_words < 2

    @cached_property
    def has_dates_or_addresses(self) -> bool:
        return self._share(_DATE.fullmatch) + self._share(_ADDRESS.fullmatch) > 0.5

    @cached_property
    def has_words(self) -> bool:
        """Text of any kind, which includes the names of classes."""
        is_code = self.mean_words == 1 and len(self._some) > _FEW_ROWS
        if is_code and len(set(map(len, self._some))) == 1 and self._share(str.isascii) == 1:
            return False
        return self._share(_is_wordy) > 0.7 and not self.has_ids and not self.has_flags

    @cached_property
    def has_any_words(self) -> bool:
        """Words in only some of the rows, or deep inside lists and records, count too."""
        if self.has_words or self.has_spans:
            return True
        texts = self.distinct or _texts_in(self.filled)
        with_letters = filter(_LETTER.search, texts)
        return any(word_count(text) > 1 and _is_wordy(text) for text in with_letters)

    @cached_property
    def has_text(self) -> bool:
        return self.has_words and not self.has_classes and self.usual_name != "label"

    @cached_property
    def has_sentences(self) -> bool:
        """Text that cannot be classes, whatever the column is called."""
        rows = len(self.items)
        is_varied = len(self.distinct) > 0.9 * rows
        return self.has_text and is_varied and (self.mean_words > 2.5 or rows > 5 * _FEW_ROWS)

    @property
    def repeats(self) -> bool:
        return 1 < len(self.distinct) <= len(self.items) / 2

    @cached_property
    def has_classes(self) -> bool:
        if len(self.distinct) < 2 or self.has_ids or self.has_dates_or_addresses:
            return False
        if self.repeats:
            return self.mean_words <= 3
        is_short = self.mean_words < 1.6 and not self._share(lambda t: t.endswith(SENTENCE_ENDS))
        return len(self.values) < _FEW_ROWS and is_short and not self._counts_rows

    @cached_property
    def can_be_labels(self) -> bool:
        if self.usual_name:
            return self.usual_name == "label"
        return bool(self.items) and not self.has_sentences

    @cached_property
    def has_numbers(self) -> bool:
        if self.has_lists or self.has_ids or self._counts_rows:
            return False
        return len(self.distinct) > 1 and self._share(_NUMBER.fullmatch) == 1

    @property
    def _counts_rows(self) -> bool:
        is_unique = len(self.distinct) == len(self.items) > 2
        return is_unique and all(map(str.isdecimal, self.distinct))

    @cached_property
    def has_flags(self) -> bool:
        found = set(map(plain_flag, self.distinct[:20]))
        return bool(found) and found <= _FLAGS and not (self.has_lists or self.has_ids)

    @cached_property
    def has_grades(self) -> bool:
        """Whether each row has a small whole number or a truth value, as a relevance does."""
        is_full = len(self.items) == len(self.values) and not self.has_lists
        return is_full and self._share(_GRADE.fullmatch) == 1

    @property
    def has_verdicts(self) -> bool:
        """Whether this is Prodigy's record of what its user made of each example."""
        return self.name == "answer" and set(self.distinct) <= {"accept", "reject", "ignore"}

    @cached_property
    def has_lists(self) -> bool:
        return any(isinstance(value, list) for value in self.filled)

    @cached_property
    def has_entity_tags(self) -> bool:
        tags = {tag for text in self.distinct[:2000] for tag in text.split()}
        return "O" in tags and len(tags) > 1 and are_prefixed(tags)

    @cached_property
    def has_spans(self) -> bool:
        return holds_spans(self.filled[:200])

    @cached_property
    def has_messages(self) -> bool:
        return any(is_conversation(value) or is_conversation([value]) for value in self.filled[:1])

    @cached_property
    def has_dialogues(self) -> bool:
        """Conversations of several turns, and not only prompts or only answers."""
        return self.has_messages and any(isinstance(v, list) and v[1:] for v in self.filled)
