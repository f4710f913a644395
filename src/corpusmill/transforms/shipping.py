"""A transform inside an exported model: its options, its files and a plug-in's source."""

import importlib.util
import inspect
import shutil
import sys
from pathlib import Path
from typing import Any

from corpusmill.transforms.base import (
    REGISTRY,
    Transform,
    build_transform,
    name_of,
    options_for_export,
)
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.utils.plugins import plugin_source_digest

SHIPPED = "corpusmill"
"""The sub-folder of an export that holds its card and the files of its transforms."""
_FORMAT = 1


def save_transform(transform: Transform, folder: Path) -> dict[str, Any]:
    # Defaults are written out, so that a later release's defaults cannot change this model.
    options = options_for_export(transform, lambda path: _copy(path, folder))
    saved: dict[str, Any] = {"format": _FORMAT, "name": name_of(transform), "options": options}
    unit = type(transform)
    # An entry point's code does not ship, but a change to it must still make a different model.
    saved["source_digest"] = plugin_source_digest(unit)
    if ":" in name_of(transform) and not unit.__module__.startswith("corpusmill."):
        saved |= {"source": _copy(Path(inspect.getfile(unit)), folder), "class": unit.__name__}
    return saved


def load_transform(saved: dict[str, Any], folder: Path) -> Transform:
    if saved["format"] != _FORMAT:
        raise InputError(f"{folder} was written by a later release. Upgrade corpusmill.")
    name = saved["name"]
    if "source" not in saved:
        unit = REGISTRY.find(name)
    else:
        try:
            unit = getattr(_import_file(folder / saved["source"]), saved["class"])
        except ImportError as error:
            raise InputError(
                f"The model's transform '{name}' cannot be loaded: {error}. Only its own file "
                "ships with the model, so install what it imports."
            ) from error
    return build_transform(unit, name, saved["options"], folder)


def _copy(path: Path, folder: Path) -> str:
    name = digest_file(path)[:16] + path.suffix
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / name)
    return name


def _import_file(path: Path) -> object:
    """Under a name made from its content, so that two models' versions of it can both be live."""
    name = f"shipped_transform_{digest_file(path)[:16]}"
    if name not in sys.modules:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            # The import system would leave a __pycache__ in a folder that must not change.
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    # The folder that it first came from may be gone, and keys and exports read this file.
    sys.modules[name].__file__ = str(path)
    return sys.modules[name]
