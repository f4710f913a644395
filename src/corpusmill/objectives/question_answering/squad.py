"""Exact match and F1 of one answer: SQuAD's for English, and after MLQA's for other languages."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from corpusmill.objectives.common.scoring import LANGUAGE, Case, Scorer, mean
from corpusmill.objectives.common.scripts import primary_language, words_or_characters

_ARTICLES = {
    "en": r"\b(a|an|the)\b",
    "de": r"\b(der|die|das|den|dem|des|ein|eine|einen|einem|eines|einer)\b",
    "es": r"\b(el|la|los|las|un|una|unos|unas)\b",
    "fr": r"\b(le|la|les|un|une|des|du)\b",
    "it": r"\b(il|lo|la|i|gli|le|un|uno|una)\b",
    "nl": r"\b(de|het|een)\b",
    "pt": r"\b(o|a|os|as|um|uma|uns|umas)\b",
    "vi": r"\b(của|là|cái|chiếc|những)\b",
    "ar": r"\bال",
}
_ELIDED_ARTICLE = re.compile(r"\b(l|un)['’]")
_ARABIC = re.compile("[\u0600-\u06ff]")


def scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    score = f1 if metric == "f1" else exact_match
    return mean([score(c.prediction, c.reference, c.measures.get(LANGUAGE)) for c in cases])


def exact_match(prediction: str, references: Sequence[str], language: str | None = None) -> float:
    predicted, acceptable = _normalised(prediction, references, language)
    return float(predicted in acceptable)


def f1(prediction: str, references: Sequence[str], language: str | None = None) -> float:
    words, acceptable = _normalised(prediction, references, language)
    predicted = Counter(words)
    return max(
        2 * (predicted & gold).total() / (predicted + gold).total() if predicted or gold else 1.0
        for gold in map(Counter, acceptable)
    )


def _normalised(
    prediction: str, references: Sequence[str], code: str | None
) -> tuple[list[str], list[list[str]]]:
    """The words of the prediction and of each reference. No reference means one empty answer."""
    language = primary_language(code)
    if language is None and _ARABIC.search("".join(references)):
        language = "ar"
    acceptable = [_words(text, language) for text in references]
    return _words(prediction, language), [words for words in acceptable if words] or [[]]


def _words(text: str, language: str | None) -> list[str]:
    articles = _ARTICLES.get(language or "en")
    text = unicodedata.normalize("NFC", text.lower())
    if language in ("fr", "it"):
        text = _ELIDED_ARTICLE.sub(" ", text)
    # SQuAD's script removes only ASCII punctuation, and its published scores depend on that.
    text = text.translate(str.maketrans("", "", string.punctuation))
    if language != "en":
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
    return words_or_characters(re.sub(articles, " ", text) if articles else text)
