"""Extractive question answering."""

from corpusmill.objectives.question_answering.objective import QuestionAnswering

__all__ = ["QuestionAnswering"]
