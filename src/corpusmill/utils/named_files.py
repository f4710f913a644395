"""Finding and replacing the file names in a plug-in's settings."""

import copy
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from corpusmill.utils.digests import digest_file

Name = str | Path


def locate(value: Any, folder: Path) -> Any:
    """`value` with every file name in it made absolute, at any depth.

    A Path must name a file. A string names one if it has a folder or an extension and the file
    exists. Any other string, a bare name, stays as it is.
    """

    def absolute(name: Name) -> Name:
        if isinstance(name, str) and _is_bare_name(name):
            return name
        # The working directory comes second: it is where a plug-in's own `open` would look.
        for start in (folder, Path.cwd()):
            if _is_file(found := start / os.path.expanduser(name)):  # noqa: PTH111
                return found if isinstance(name, Path) else str(found)
        if isinstance(name, str):
            return name
        if (folder / name).is_dir():
            raise ValueError(f"{folder / name} is a folder. Name each file that is needed.")
        raise ValueError(f"There is no file {folder / name}. Paths are relative to the recipe.")

    return _replace_names(value, absolute)


def files_in(value: Any) -> list[Name]:
    """The file names in a value that has been through `locate`, each with its own type."""
    return [
        name
        for name in _names_in(value)
        if isinstance(name, Path) or (Path(name).is_absolute() and _is_file(name))
    ]


def replace_files(dumped: Any, replacements: Mapping[str, str]) -> Any:
    """JSON values, with each file name that is in `replacements` replaced."""
    return _replace_names(dumped, lambda name: replacements.get(str(name), name))


def files_for_bare_names(value: Any, plugin: type) -> list[Path]:
    """Files named by a bare name in `value`, beside the plug-in or in the working directory."""
    folders = dict.fromkeys([Path(inspect.getfile(plugin)).absolute().parent, Path.cwd()])
    words = [name for name in _names_in(value) if isinstance(name, str) and _is_bare_name(name)]
    return [folder / word for word in words for folder in folders if _is_file(folder / word)]


def digests_for_bare_names(value: Any, plugin: type) -> dict[str, Any]:
    """Cache key entries for the files that bare names refer to. Empty if there are none."""
    found = sorted({(file.name, digest_file(file)) for file in files_for_bare_names(value, plugin)})
    return {"files named by words": found} if found else {}


def _is_bare_name(text: str) -> bool:
    return "/" not in text and "." not in text


def _is_file(name: Name) -> bool:
    # Unlike Path.is_file, this accepts a string that is too long to be a name.
    return os.path.isfile(name)  # noqa: PTH113


def _names_in(value: Any) -> list[Name]:
    found: list[Name] = []

    def collect(name: Name) -> Name:
        found.append(name)
        return name

    _replace_names(value, collect)
    return found


def _replace_names(value: Any, change: Callable[[Name], Name]) -> Any:
    """Containers in which nothing changes come back as the same objects."""
    if isinstance(value, str | Path):
        return value if isinstance(value, Enum) else change(value)
    if isinstance(value, Mapping):
        items = _replace_names(list(value.items()), change)
        return value if items == list(value.items()) else dict(items)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_replace_names(item, change) for item in value]
        if items == list(value):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, BaseModel):
        fields = _replace_names(dict(value), change)
        return value if fields == dict(value) else value.model_copy(update=fields)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)
        for field in dataclasses.fields(value):
            inner = _replace_names(getattr(value, field.name), change)
            object.__setattr__(changed, field.name, inner)
        return changed
    return value
