"""Tasks whose data can be read, transformed and tokenized, but that have no model."""

from corpusmill.objectives.base import TaskColumns
from corpusmill.roles import Roles


class TaggedTokens(TaskColumns):
    roles = Roles(forms=(("tokens", "tags"),))
    inputs = ("tokens",)


class Questions(TaskColumns):
    roles = Roles(forms=(("question", "context", "answers"),))
    inputs = ("question", "context")
    split_by = ("context",)


class PlainText(TaskColumns):
    roles = Roles(forms=(("text",),))
    inputs = ("text",)


class TextOrDialogue(TaskColumns):
    roles = Roles(forms=(("messages",), ("source", "target"), ("text",)))
    inputs = ("messages", "source", "text")
