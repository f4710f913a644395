"""The names that queries and documents have in the files of other search libraries."""

import re
from collections.abc import Mapping

from corpusmill.corpora.options import Column

QUERIES = "query|anchor|question"
POSITIVES = "pos|positives?|positive_(passages|ctxs)"
NEGATIVES = r"(hard_)?(neg|negatives?|negative_(passages|ctxs))(_?\d+)?"
JUDGEMENTS = "labels?|score|(is_)?(relevant|selected)"
"""Columns that often say whether a row's document is relevant, but may mean something else."""
PASSAGES = "passage|document|context|paragraph|text"


def usual_columns(plain_names: Mapping[str, str]) -> dict[str, Column]:
    """The columns whose names leave no doubt about their role.

    `plain_names` maps each column that has no role yet to its `plain_name`.
    """

    def named(pattern: str) -> list[str]:
        return [name for name, plain in plain_names.items() if re.fullmatch(pattern, plain)]

    # Beside a passage, an answer is more likely a few words of it than the document to find.
    answers = [] if named(PASSAGES) else named("answer")
    candidates = {
        "query": named("query") or named(QUERIES),
        "positive": named("positive") or named(POSITIVES) or answers,
    }
    found: dict[str, Column] = {
        role: names[0] for role, names in candidates.items() if len(names) == 1
    }
    if negatives := named(NEGATIVES):
        found["negative"] = [*negatives]
    return found
