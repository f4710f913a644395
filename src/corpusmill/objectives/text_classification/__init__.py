"""Text classification and regression."""

from corpusmill.objectives.text_classification.objective import TextClassification

__all__ = ["TextClassification"]
