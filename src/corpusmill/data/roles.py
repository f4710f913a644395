"""Roles: the standard column names that tasks use, whatever a file calls its columns."""

from dataclasses import dataclass

ALL_ROLES = (
    *("text", "text_pair", "label"),
    *("tokens", "tags", "spans", "sentence_id"),
    *("question", "context", "answers"),
    *("source", "target", "features"),
    *("messages", "system", "history", "tools"),
    *("query", "positive", "negative", "relevance"),
    *("prompt", "chosen", "rejected"),
)
ANSWER_ROLES = ("chosen", "rejected")
TURN_ROLES = ("messages", *ANSWER_ROLES)
"""The roles that hold a list of messages in a row that was read."""

# The plain-text roles on each side of a model; `src_` and `tgt_` options refer to these.
SOURCE_ROLES = ("text", "text_pair", "question", "context", "source", "query")
TARGET_ROLES = ("target", "positive")

ID = "_id"
"""The row's value in `columns.id`. It goes where `_line` goes, and never to a model."""
TIME = "_time"
"""The row's date in `holdout.by_time`. Only ingested shards have it."""
PASS_COLUMN = "_pass_"
"""How the names start of the columns, other than roles, that a corpus pass adds."""
GIVEN_TARGET = "_given_target"
"""A column of back-translated rows: the hash of the target as it was read."""
JOINED_INPUTS = "_inputs"
"""A column of rows that were joined from several rows: the `_input` hash of each of those."""


_ID_CHARACTERS = 80


def place(unit: str, line: int, row_id: str | None = None) -> str:
    """Where a row is in its file, such as "line 7" or "row 7 (id 4711)"."""
    if not row_id:
        return f"{unit} {line}"
    shown = row_id if row_id.isprintable() else repr(row_id)
    return f"{unit} {line} (id {shown[:_ID_CHARACTERS]})"


@dataclass(frozen=True)
class Roles:
    """The columns that a task takes: all of one of `forms`, and any of `optional`."""

    forms: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...] = ()
    converted: tuple[tuple[str, ...], ...] = ()
    """Other forms that a file may have. Reading converts them to one of `forms`."""
    plain_text: tuple[str, ...] = ()
    """The roles that a plain text file fills, if not `text`, or `source` and `target`."""

    def without(self, generated: str) -> "Roles":
        """The roles to read from a file whose role `generated` a model will fill."""
        unread = {generated, "features"} if generated == "source" else {generated}
        forms = tuple(tuple(role for role in form if role not in unread) for form in self.forms)
        optional = tuple(role for role in self.optional if role not in unread)
        return Roles(forms, optional, plain_text=next((f for f in forms if len(f) == 1), ()))

    @property
    def are_for_search(self) -> bool:
        """Whether rows pair a query with a document, so that each corpus has a collection."""
        return ("query", "positive") in self.forms and "negative" in self.optional

    @property
    def are_for_preference(self) -> bool:
        return ("prompt", *ANSWER_ROLES) in self.forms

    @property
    def allowed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(role for form in (*self.forms, self.optional) for role in form))

    @property
    def in_files(self) -> tuple[str, ...]:
        """The roles that `columns` may name."""
        converted = (role for form in self.converted for role in form)
        return tuple(dict.fromkeys((*self.allowed, *converted)))


SEARCH_ROLES = Roles((("query", "positive"),), optional=("negative", "relevance"))
"""A row that was read has all four: `negative` is a list, and `relevance` is 1 by default."""
PREFERENCE_ROLES = Roles(
    forms=(("prompt", *ANSWER_ROLES), ("messages", *ANSWER_ROLES)),
    optional=("system", "history", "tools"),
    converted=(ANSWER_ROLES,),
)
"""A row that was read has `messages`, which is its prompt, both answers, and `tools`."""
