"""Loading a recipe from YAML and command-line overrides, and reporting all its errors at once."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from corpusmill.recipe.limits import check_content, check_yaml
from corpusmill.recipe.model import Recipe
from corpusmill.recipe.schedule import from_text
from corpusmill.utils.errors import InputError

_MAX_BYTES = 512 * 1024  # The most that Prefect accepts as a flow run's parameters.
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".gz", ".po", ".tmx", ".conll")
_CLEARER_MESSAGES = {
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
        apply_override(override, content)
    return _validate(content, path.parent, f"{path}, with --set," if overrides else str(path), text)


def parse_recipe(content: Mapping[str, Any], folder: str | Path = ".") -> Recipe:
    """Validate a recipe given as a mapping. Relative paths start from `folder`."""
    return _validate(content, Path(folder), "The recipe", "")


def _validate(content: Mapping[str, Any], folder: Path, origin: str, text: str) -> Recipe:
    """`text` is the recipe's YAML, which gives errors their line numbers."""
    check_content(content, origin.removesuffix(","))
    # Let `module:Class` find a plug-in beside the recipe. Appending it shadows no other module.
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    try:
        return Recipe.model_validate(content, context={"folder": folder.absolute()})
    except ValidationError as error:
        document = YAML().load(text)
        lines = "\n".join(_describe(detail, document) for detail in error.errors()).splitlines()
        count = "1 error" if len(lines) == 1 else f"{len(lines)} errors"
        raise InputError("\n  ".join([f"{origin} has {count}:", *lines])) from None


def _parse_yaml(text: str, origin: str) -> Any:
    # YAML 1.2: `no` stays a language code, 3e-4 is a number and a repeated key is an error.
    try:
        check_yaml(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except InputError:
        raise
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        # The parser quotes both values of a repeated key, and a value may hold a password.
        problem = str(error.problem).partition(" with value ")[0]
        raise InputError.at(
            origin, line, f"Not valid YAML: {problem}. Check the indentation and the quotes."
        ) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError.at(origin, None, f"Not valid YAML: {error}") from None


def apply_override(override: str, content: dict[str, Any]) -> None:
    """Set `dotted.key=value` in `content`."""
    dotted, equals, text = override.partition("=")
    if not (dotted and equals):
        raise InputError(f"--set {override}: write it as key=value, such as train.epochs=2.")
    *parents, last = dotted.split(".")
    node: Any = content
    for depth, name in enumerate(parents, start=1):
        key = _key_or_index(node, name, dotted)
        child = node[key] if isinstance(node, list) else node.get(key)
        # A section in its short form keeps that value beside the key that is set.
        if isinstance(child, str) and parents[:depth] in (["model"], ["model", "teacher"]):
            child = {"base": child}
        elif isinstance(child, str | list) and parents[:depth] == ["export"]:
            child = {"formats": child}
        elif isinstance(child, str) and parents[:depth] == ["schedule"]:
            child = from_text(child)
        # Copy it, because a YAML anchor may use the same object elsewhere.
        node[key] = child.copy() if isinstance(child, dict | list) else {}
        node = node[key]
    node[_key_or_index(node, last, dotted)] = _parse_yaml(text, f"--set {dotted}")


def _key_or_index(node: Any, name: str, dotted: str) -> Any:
    if not isinstance(node, list):
        return name
    if not name.isdecimal() or int(name) >= len(node):
        raise InputError(f"--set {dotted}: '{name}' must be a position in a list of {len(node)}.")
    return int(name)


def _describe(error: ErrorDetails, document: Any) -> str:
    message = _CLEARER_MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
    if error["type"] == "string_pattern_mismatch" and error["loc"][-1] in ("name", "alias"):
        message = "Use only letters, digits, - and _."
    if not error["loc"]:
        return message
    line, where = _line_of(error["loc"], document), ".".join(map(str, error["loc"]))
    return f"line {line}, {where}: {message}" if line else f"{where}: {message}"


def _line_of(location: Sequence[int | str], node: Any) -> int | None:
    """The line number of the deepest key of `location` that appears in the file."""
    line = None
    for key in location:
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        if key in positions:
            line, node = positions[key][0] + 1, node[key]
    return line
