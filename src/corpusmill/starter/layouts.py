"""The layouts that `init` knows. To add one, add a row.

Among layouts of one task and one kind of evidence, the first that fits is taken. Those that are
only possible are all offered.
"""

from collections.abc import Sequence

from corpusmill.corpora.columns import sentence_column
from corpusmill.corpora.search_columns import JUDGEMENTS, NEGATIVES, PASSAGES, POSITIVES, QUERIES
from corpusmill.starter.column import Column
from corpusmill.starter.matching import Evidence, Found, Layout, Want

STATED, IMPLIED, POSSIBLE = Evidence
CLASSIFY, TAG, ANSWER = "text-classification", "token-classification", "question-answering"
SEQ2SEQ, CAUSAL, EMBED = "seq2seq", "causal-lm", "embedding"
_LABELLED, _PAIRS = "texts with labels", "pairs of texts with labels"
_ONE_HOT = "texts with a column for each class"
_SEARCH = "queries with documents"
PREFER, _PREFERENCES = "preference", "prompts with a chosen and a rejected answer"

_TEXTS = "(?!label_)(.*_)?text|sentence|body|content|review|comment|message|utterance|tweet"
_PAIRED = (
    r".*[12].*|text(_pair|_[ab])?|premise|hypothesis|question|sentence(_[ab])?|answer|query|passage"
    "|title|subject|body|content|description"
)
_NUMBERED = r"\D+[12]\D*|.*_[ab]|premise|hypothesis"
_LABELS = (
    "(gold_)?labels?|class|category|cats|intent|sentiment|score|(star_)?rating|stars|quality"
    "|topic|target"
)
_OTHER_LABELS = "priority|urgency|severity|type|team|queue|department|emotion|polarity|overall"
_METADATA = (
    "split|lang(uage)?|source|url|comments|channel|country|city"
    "|author|user|annotator|speaker|sender|role|from|to|agent|assignee|customer"
    "|(user|customer|first|last|full|file|screen)?_?name"
    "|(.*_)?(date|time|timestamp|at|year|month|day)"
)
_LANGUAGES = (
    "(?!to|cc)[a-z]{2}(_[a-z]{2,4})?|english|german|french|spanish|italian|portuguese|dutch|polish"
    "|russian|ukrainian|czech|turkish|arabic|hindi|bengali|chinese|japanese|korean|vietnamese"
)


def _words(names: str = Want.names) -> Want:
    return Want(names, lambda c: c.has_words and not c.is_named("comments"), prefer=_TEXTS)


def _each_text(names: str = Want.names) -> Want:
    return Want(names, lambda c: c.has_text and not c.is_named("comments"), "each")


def is_likely_label(column: Column) -> bool:
    """Whether the column is a serious rival to one that is named like a label."""
    return column.has_classes and column.is_named(f"(.*_)?({_LABELS}|{_OTHER_LABELS})")


def _is_possible_label(column: Column) -> bool:
    has_long_classes = column.repeats and not (column.has_ids or column.has_dates_or_addresses)
    return column.has_classes or column.has_numbers or has_long_classes


def _is_prose(column: Column) -> bool:
    """Text that is longer than names or titles, and not the same in every row."""
    is_long = column.has_text and column.mean_words > 3 and len(column.distinct) > 1
    return is_long and (column.is_named("source") or not column.is_named(_METADATA))


_TEXT = Want(holds=_each_text().holds, prefer=_TEXTS)
_LABEL = Want(_LABELS, lambda c: c.can_be_labels, "each")
_CLASSES = Want(holds=lambda c: c.has_classes and not c.is_named(_METADATA), take="each")
_CLASSES_OR_NUMBERS = Want(holds=_is_possible_label, take="each")
_FLAGS = Want(holds=lambda c: c.has_flags, take="all")
# A single word is the name of a system, and no prompt.
_SYSTEM = Want("system(_prompt)?", lambda c: c.mean_words != 1)
_ANSWERS = {
    "chosen": Want("chosen(_response)?|preferred_output", lambda c: not c.has_flags),
    "rejected": Want("rejected(_response)?|non_preferred_output", lambda c: not c.has_flags),
}
_LANGUAGE = Want(_LANGUAGES, lambda c: c.has_words, "each")
_PAIR = {"text": _each_text(_PAIRED), "text_pair": _each_text(_PAIRED)}
_ONLY_PAIR = {
    "text": Want(holds=_is_prose, most=1),
    "text_pair": Want(holds=_is_prose, take="each", most=2),
}
_TWO_TEXTS = {"source": _each_text(), "target": _each_text()}
_POSITIVE = Want(POSITIVES, lambda c: c.has_any_words and not c.has_classes)
_SEARCH_EXTRAS = {
    "negative": Want(NEGATIVES, lambda c: c.has_any_words or not c.filled, "each"),
    "relevance": Want(f"relevance|{JUDGEMENTS}", lambda c: c.has_grades),
}


def _in_order(found: Found, columns: Sequence[Column]) -> bool:
    first, second, *_ = found.values()
    return first.position < second.position


def _only_prose(found: Found, columns: Sequence[Column]) -> bool:
    return all(column in found.values() or not _is_prose(column) for column in columns)


def _only_flags(found: Found, columns: Sequence[Column]) -> bool:
    return all(column.has_flags or not _CLASSES.holds(column) for column in columns)


def _explains_the_file(found: Found, columns: Sequence[Column]) -> bool:
    """Whether no other column could be the text or the label."""
    others = (column for column in columns if column not in found.values())
    return not any(
        _is_prose(c) or (not c.is_named(_METADATA) and (c.has_text or _is_possible_label(c)))
        for c in others
    )


def _has_no_label(found: Found, columns: Sequence[Column]) -> bool:
    return not any(column.is_named("labels?") for column in columns)


def _is_alone(found: Found, columns: Sequence[Column]) -> bool:
    return len(columns) == 1 or found["text"].is_named(_TEXTS)


def _are_answers(found: Found, columns: Sequence[Column]) -> bool:
    """A few short answers are classes, unless they follow instructions."""
    target = found["target"]
    is_prose = bool(target.items) and not target.has_classes
    return is_prose or target.has_messages or found["source"].is_named("instruction")


def _neither_is_classes(found: Found, columns: Sequence[Column]) -> bool:
    """`source` may say where a text is from, and `target` may be its class."""
    return not any(column.repeats and column.has_classes for column in found.values())


def _first_two_unnamed(found: Found, columns: Sequence[Column]) -> bool:
    """Not beside classes or scores, since the texts may then be a pair to label."""
    if any(column.has_classes or column.has_numbers for column in columns):
        return False
    texts = [column for column in columns if column.has_text]
    return list(found.values()) == texts[:2] and all(c.name.isdecimal() for c in columns)


def _could_be_tokens(column: Column) -> bool:
    """Words come early, perhaps after the numbers of their sentences."""
    return column.position < 3 and not all(map(str.isdecimal, column.distinct))


def _tag_for_each_word(found: Found, columns: Sequence[Column]) -> bool:
    def length(value: object) -> int:
        return len(value) if isinstance(value, list) else len(str(value).split())

    rows = list(zip(found["tokens"].values, found["tags"].values, strict=True))[:200]
    return sum(length(tokens) == length(tags) for tokens, tags in rows) > 0.8 * len(rows)


def _tagged_sentences(found: Found, columns: Sequence[Column]) -> bool:
    """Single words with a class each are a lexicon, unless a column groups them."""
    grouped = sentence_column([column.name for column in columns]) is not None
    in_sentences = grouped or found["tokens"].has_lists or found["tokens"].mean_words > 1.5
    return in_sentences and _tag_for_each_word(found, columns)


def _answers_in_context(found: Found, columns: Sequence[Column]) -> bool:
    rows = zip(found["answers"].values, found["context"].values, strict=True)
    quoted = [answer in str(context) for answer, context in rows if isinstance(answer, str)]
    return sum(quoted) >= 0.8 * len(quoted)


LAYOUTS = (
    Layout(
        _PREFERENCES,
        PREFER,
        STATED,
        {"prompt": Want("prompt|instruction|question|query|conversations?|messages"), **_ANSWERS},
        extras={"input": _words("input|context"), "system": _SYSTEM, "history": Want("history")},
    ),
    Layout(
        _PREFERENCES,
        PREFER,
        STATED,
        _ANSWERS,
        lambda found, columns: found["chosen"].has_dialogues,
        extras={"system": _SYSTEM},
    ),
    Layout(
        _PREFERENCES, PREFER, STATED, {"prompt": _words(), **_ANSWERS}, extras={"system": _SYSTEM}
    ),
    Layout(
        "questions on a passage",
        ANSWER,
        STATED,
        {
            "question": Want("question"),
            "context": _words("context|passage|text"),
            "answers": Want("answers?"),
        },
        _answers_in_context,
    ),
    Layout(
        "prompts with answers",
        CAUSAL,
        STATED,
        {
            "source": Want("instruction|prompt|question"),
            "target": Want("output|response|completion|answer", lambda c: bool(c.filled)),
        },
        _are_answers,
        extras={
            "input": _words("input|context"),
            "system": _SYSTEM,
            "history": Want("history"),
        },
    ),
    Layout(
        "conversations",
        CAUSAL,
        STATED,
        {"messages": Want(holds=lambda c: c.has_dialogues)},
        extras={"system": _SYSTEM},
    ),
    Layout(
        "texts with character spans",
        TAG,
        STATED,
        {"text": _words(), "spans": Want(holds=lambda c: c.has_spans, take="each")},
    ),
    Layout(
        "tagged words",
        TAG,
        STATED,
        {"tokens": Want("tokens?|words?"), "tags": Want("(ner_)?tags|ner")},
        _tagged_sentences,
    ),
    Layout(
        "tagged words",
        TAG,
        STATED,
        {
            "tokens": Want(holds=_could_be_tokens, prefer="tokens?|words?|0"),
            "tags": Want(holds=lambda c: c.has_entity_tags, take="each"),
        },
        _tag_for_each_word,
    ),
    Layout(
        "tagged words",
        TAG,
        STATED,
        {"tokens": Want("tokens?|words?"), "tags": Want("(.*_)?tags?|labels?|u?pos", take="each")},
        _tagged_sentences,
    ),
    Layout(
        "sources with targets",
        SEQ2SEQ,
        STATED,
        {"source": Want("source|src"), "target": Want("target|tgt|trg", lambda c: c.has_words)},
        _neither_is_classes,
        extras={"features": Want("features")},
    ),
    Layout(
        "sources with targets",
        SEQ2SEQ,
        STATED,
        {
            "source": _words("article|document|dialogue|text|input"),
            "target": Want(
                "summary|highlights|translation|output|answer|labels?|target",
                lambda c: c.has_sentences,
            ),
        },
    ),
    Layout(
        "texts with written answers",
        SEQ2SEQ,
        STATED,
        {"source": _words(), "target": Want(holds=lambda c: c.usual_name == "output", take="each")},
    ),
    Layout("translations", SEQ2SEQ, STATED, {"source": _LANGUAGE, "target": _LANGUAGE}, _in_order),
    Layout(
        _SEARCH,
        EMBED,
        STATED,
        {"query": _words(QUERIES), "positive": _POSITIVE},
        _has_no_label,
        extras=_SEARCH_EXTRAS,
    ),
    Layout(_PAIRS, CLASSIFY, STATED, _PAIR | {"label": _LABEL}, _in_order),
    Layout(_LABELLED, CLASSIFY, STATED, {"text": _words(_TEXTS), "label": _LABEL}),
    Layout(_PAIRS, CLASSIFY, IMPLIED, _ONLY_PAIR | {"label": _LABEL}, _in_order),
    Layout(_LABELLED, CLASSIFY, IMPLIED, {"text": _words(), "label": _LABEL}, _only_prose),
    Layout(_ONE_HOT, CLASSIFY, IMPLIED, {"text": _TEXT, "label": _FLAGS}, _only_flags),
    Layout(
        _PAIRS,
        CLASSIFY,
        IMPLIED,
        {
            "text": Want(_NUMBERED, _is_prose, most=1),
            "text_pair": Want(_NUMBERED, _is_prose, "each", most=2),
            "label": _CLASSES,
        },
        lambda found, columns: _in_order(found, columns) and _explains_the_file(found, columns),
    ),
    Layout(_LABELLED, CLASSIFY, IMPLIED, {"text": _TEXT, "label": _CLASSES}, _explains_the_file),
    Layout("sources with targets", SEQ2SEQ, IMPLIED, _TWO_TEXTS, _first_two_unnamed),
    Layout(
        _SEARCH,
        EMBED,
        IMPLIED,
        {"query": _words("query"), "positive": Want("passage|document", _is_prose)},
        _explains_the_file,
    ),
    Layout(_PAIRS, CLASSIFY, POSSIBLE, _ONLY_PAIR | {"label": _CLASSES_OR_NUMBERS}, _in_order),
    Layout(_ONE_HOT, CLASSIFY, POSSIBLE, {"text": _TEXT, "label": _FLAGS}),
    Layout(_LABELLED, CLASSIFY, POSSIBLE, {"text": _TEXT, "label": _LABEL}),
    Layout(_LABELLED, CLASSIFY, POSSIBLE, {"text": _TEXT, "label": _CLASSES_OR_NUMBERS}),
    Layout("sources with targets", SEQ2SEQ, POSSIBLE, _TWO_TEXTS, _in_order),
    Layout("plain text", CAUSAL, POSSIBLE, {"text": _each_text()}),
    Layout("plain text", CAUSAL, POSSIBLE, {"text": _words()}, _is_alone),
)

SEARCH_LAYOUTS = tuple(
    Layout(_SEARCH, EMBED, evidence, {"query": query, "positive": positive}, extras=_SEARCH_EXTRAS)
    for evidence, query, positive in (
        (STATED, _words(QUERIES), _POSITIVE),
        (STATED, _words(QUERIES), Want(PASSAGES, lambda c: c.has_text, "each")),
        (STATED, _words(QUERIES), _words("answer")),
        (POSSIBLE, _each_text(), _each_text()),
    )
)
"""For a user who has named a search task. The first that fits is taken."""
