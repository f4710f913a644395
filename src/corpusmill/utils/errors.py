"""The errors that end a run with a message, and helpers to word them."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(ValueError):
    """The recipe or the data is wrong: exit status 2, no traceback, never retried."""

    @classmethod
    def at(cls, file: object, line: int | None, problem: str) -> "InputError":
        """`problem` says what is wrong and then how to fix it."""
        return cls(f"{file}: {problem}" if line is None else f"{file}, line {line}: {problem}")


class OutOfScopeError(InputError):
    """A model was asked about a corpus or a language that it does not have."""


class RunError(RuntimeError):
    """A failure that may be temporary: exit status 1, no traceback, retried."""


def suggest(unknown: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or all of them when none is near."""
    names = list(known)
    nearest = difflib.get_close_matches(unknown.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def require_extra(module: str, extra: str, needed_by: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"{needed_by} needs the '{extra}' extra. "
            f'Install it from a clone of corpusmill with: pip install ".[{extra}]"'
        )
