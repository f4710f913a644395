"""From a YAML file and command-line overrides to a recipe, or to one message with every fault."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from corpusmill.recipe.model import Recipe
from corpusmill.utils.errors import InputError

_MAX_BYTES = 512 * 1024  # The most that Prefect accepts as a flow run's parameters.
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".gz", ".po", ".tmx", ".conll")
_PLAINER = {
    "missing": "This key is required.",
    "model_type": "Expected keys and values here.",
    "dict_type": "Expected keys and values here.",
}


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a recipe file. Each override is `dotted.key=value`, with the value in YAML."""
    path = Path(path)
    if path.suffix.lower() in _DATA_SUFFIXES:
        hint = f"`corpusmill init {shlex.quote(str(path))}` writes a recipe for it."
        raise InputError.at(path, None, f"This is data, and not a recipe. {hint}")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError.at(path, None, "A recipe holds at most 512 KiB. Is this a data file?")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError.at(path, None, f"Cannot read the recipe: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError.at(path, None, "The recipe is not UTF-8. Save it as UTF-8.") from error
    content = _parse_yaml(text, str(path))
    if not isinstance(content, dict):
        raise InputError.at(path, None, "A recipe has the keys name, task, data and model.")
    for override in overrides:
        _apply(override, content)
    try:
        return _validate(content, path.parent)
    except ValidationError as error:
        origin = f"{path}, with --set," if overrides else str(path)
        raise _report(error, origin, YAML().load(text)) from None


def parse_recipe(content: Mapping[str, Any], folder: str | Path = ".") -> Recipe:
    """Validate a recipe given as a mapping. Relative paths start from `folder`."""
    try:
        return _validate(content, Path(folder))
    except ValidationError as error:
        raise _report(error, "The recipe", None) from None


def _validate(content: Mapping[str, Any], folder: Path) -> Recipe:
    # So that `module:Class` finds a plug-in beside the recipe. Last, so that it shadows nothing.
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    return Recipe.model_validate(content, context={"folder": folder.absolute()})


def _parse_yaml(text: str, origin: str) -> Any:
    # YAML 1.2: `no` stays a language code, 3e-4 is a number and a repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        # The parser quotes both values of a repeated key, and a value may hold a password.
        problem = str(error.problem).partition(" with value ")[0]
        raise InputError.at(
            origin, line, f"Not valid YAML: {problem}. Check the indentation and the quotes."
        ) from None
    except (YAMLError, ValueError) as error:
        raise InputError.at(origin, None, f"Not valid YAML: {error}") from None


def _apply(override: str, content: dict[str, Any]) -> None:
    dotted, equals, text = override.partition("=")
    if not (dotted and equals):
        raise InputError(f"--set {override}: write it as key=value, such as train.epochs=2.")
    *parents, last = dotted.split(".")
    node: Any = content
    for name in parents:
        slot = _slot(node, name, dotted)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        if isinstance(child, str) and node is content and name == "model":
            child = {"base": child}
        # A copy, because a YAML anchor may have put the same object elsewhere too.
        node[slot] = child.copy() if isinstance(child, dict | list) else {}
        node = node[slot]
    node[_slot(node, last, dotted)] = _parse_yaml(text, f"--set {dotted}")


def _slot(node: Any, name: str, dotted: str) -> Any:
    if not isinstance(node, list):
        return name
    if not name.isdecimal() or int(name) >= len(node):
        raise InputError(f"--set {dotted}: '{name}' must be a position in a list of {len(node)}.")
    return int(name)


def _report(error: ValidationError, origin: str, document: Any) -> InputError:
    errors = [line for fault in error.errors() for line in _describe(fault, document).splitlines()]
    count = "1 fault" if len(errors) == 1 else f"{len(errors)} faults"
    return InputError("\n  ".join([f"{origin} has {count}:", *errors]))


def _describe(fault: ErrorDetails, document: Any) -> str:
    message = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    if fault["type"] == "string_pattern_mismatch" and fault["loc"][-1] in ("name", "alias"):
        message = "Use only letters, digits, - and _."
    if not fault["loc"]:
        return message
    line = _line_of(fault["loc"], document)
    where = ".".join(str(part) for part in fault["loc"])
    return f"line {line}, {where}: {message}" if line else f"{where}: {message}"


def _line_of(location: Sequence[int | str], node: Any) -> int | None:
    """The line of the deepest part of `location` that stands in the file."""
    line = None
    for part in location:
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        if part in positions:
            line, node = positions[part][0] + 1, node[part]
    return line
