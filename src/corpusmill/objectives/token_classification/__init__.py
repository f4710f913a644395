"""A tag for each word: named entities, parts of speech, slots."""

from corpusmill.objectives.token_classification.objective import TokenClassification

__all__ = ["TokenClassification"]
