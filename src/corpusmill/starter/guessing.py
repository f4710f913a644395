"""Guesses the task, and each column's role, from the names and values of a file's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.values import as_text, word_list

Columns = Mapping[str, Sequence[Any]]

_LABEL_NAMES = "labels?|class|category|intent|sentiment|score|rating|stars|quality|topic"
_TEXT_NAMES = r"text(_pair)?|sentence_?\d?|premise|hypothesis|body|content|review|comment"
# Pairs of column names that leave no doubt about the task.
_PAIRS = (
    ("seq2seq", "source|src", "target|tgt|trg"),
    ("seq2seq", "article|document|dialogue|text", "summary|highlights"),
    ("causal-lm", "instruction|prompt|question", "output|response|completion|answer"),
)


@dataclass(frozen=True)
class Guess:
    task: str
    columns: dict[str, Any]
    labels: dict[str, str] = field(default_factory=dict)


def guess(columns: Columns) -> Guess | None:
    return _structured(columns) or _named_pair(columns) or _by_content(columns)


def _named(names: Columns | Sequence[str], pattern: str) -> str | None:
    """The first of `names` that matches. Of a dotted path, only the last component is compared."""
    matches = (n for n in names if re.fullmatch(pattern, plain_name(n.rpartition(".")[2])))
    return next(matches, None)


def _structured(columns: Columns) -> Guess | None:
    for name, values in columns.items():
        match values[0]:
            case [{"role": _, "content": _}, *_]:
                return Guess("causal-lm", {"messages": name})
    patterns = {"question": "question", "context": "context|passage", "answers": "answers?"}
    found = {role: _named(columns, pattern) for role, pattern in patterns.items()}
    if all(found.values()):
        return Guess("question-answering", found)
    tokens = _named(columns, "tokens|words")
    tags = _named(columns, "(ner_)?tags|ner") or _named(columns, ".*_tags|labels")
    if tokens and tags and len(word_list(columns[tokens][0])) == len(word_list(columns[tags][0])):
        return Guess("token-classification", {"tokens": tokens, "tags": tags})
    return None


def _named_pair(columns: Columns) -> Guess | None:
    for task, sources, targets in _PAIRS:
        source, target = _named(columns, sources), _named(columns, targets)
        if source and target and not _is_label(columns[target]):
            extra = _named(columns, "input") if task == "causal-lm" else None
            prompt = {"template": f"{{{source}}}\n\n{{{extra}}}"} if extra else source
            return Guess(task, {"source": prompt, "target": target})
    return None


def _by_content(columns: Columns) -> Guess | None:
    label = _named(columns, _LABEL_NAMES)
    others = [name for name in columns if name != label]
    texts = [name for name in others if re.fullmatch(_TEXT_NAMES, plain_name(name))]
    texts += [name for name in others if name not in texts and _is_text(columns[name])]
    # Beside two texts that are not a numbered pair, a column of classes is probably metadata.
    if not label and (len(texts) == 1 or any(char.isdigit() for char in "".join(texts))):
        candidates = (name for name in reversed(others) if name not in texts)
        label = next((name for name in candidates if _is_label(columns[name])), None)
    if label and texts:
        paired = len(texts) > 1 and (len(texts) == 2 or _named(texts[1:2], _TEXT_NAMES))
        roles = dict(zip(("text", "text_pair"), texts[: 2 if paired else 1], strict=False))
        return Guess("text-classification", roles | {"label": label}, _labels(columns[label]))
    if len(texts) > 1:
        return Guess("seq2seq", {"source": texts[0], "target": texts[1]})
    return Guess("causal-lm", {"text": texts[0]}) if texts else None


def _is_label(values: Sequence[Any]) -> bool:
    if isinstance(values[0], list):
        values = [item for value in values if isinstance(value, list) for item in value]
    distinct = set(map(str, values))
    return 1 < len(distinct) <= len(values) / 2 and fmean(len(v.split()) for v in distinct) <= 3


def _is_text(values: Sequence[Any]) -> bool:
    """Whether the values are prose, and not classes, numbers, dates, ids or addresses."""
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    wordy = sum(
        any(map(str.isalpha, text)) and (" " in text.strip() or not re.search(r"[\d_/@]", text))
        for text in texts
    )
    return wordy > 0.9 * len(texts) and not _is_label(values)


def _labels(values: Sequence[Any]) -> dict[str, str]:
    """Multi-label settings, if splitting a cell gives a label that also occurs alone."""
    labels = {as_text(value).strip() for value in values if not isinstance(value, list | dict)}
    for separator in ",;|":
        cells = [label.split(separator) for label in labels if separator in label]
        if any(item.strip() in labels for cell in cells for item in cell):
            return {"kind": "multi", "separator": separator}
    return {}
