"""Makes an answer that quotes a redacted input quote the user's own text instead."""

from corpusmill.inference.inputs import Record
from corpusmill.objectives.common.base import Answer
from corpusmill.transforms.redact.items import span_in_original, with_markers
from corpusmill.transforms.redact.transform import Redact


def in_own_text(answer: Answer, given: Record, redactions: list[Redact]) -> Answer:
    """Only a tagger and a QA model quote their input. Generated text keeps its markers."""
    if not redactions:
        return answer
    if "context" in given and answer.keys() >= {"start", "end"} and answer["prediction"]:
        return _span_of_context(answer, given["context"], redactions)
    if "tokens" in given and answer.keys() >= {"tokens", "tags"}:
        return _with_own_words(answer, given["tokens"], redactions)
    return answer


def _span_of_context(answer: Answer, context: str, redactions: list[Redact]) -> Answer:
    found, redacted = [], context
    for redaction in redactions:
        found.append(redaction.find(redacted))
        redacted = with_markers(redacted, found[-1])
    if redacted == context:
        return answer
    start, end = answer["start"], answer["end"]
    for items in reversed(found):
        start, end = span_in_original((start, end), items)
    return {**answer, "prediction": context[start:end], "start": start, "end": end}


def _with_own_words(answer: Answer, words: list[str], redactions: list[Redact]) -> Answer:
    redacted = words
    for redaction in redactions:
        redacted, _ = redaction.redact_words(redacted)
    # A plug-in may have added or dropped words. The offsets then follow from matching the rest.
    if redacted == words or len(answer["tokens"]) != len(words):
        return answer
    versions = zip(words, redacted, answer["tokens"], strict=True)
    tokens = [seen if own == marked else own for own, marked, seen in versions]
    entities = [
        {**entity, "text": " ".join(tokens[entity["start"] : entity["end"]])}
        for entity in answer["prediction"]
    ]
    return {**answer, "prediction": entities, "tokens": tokens}
