"""Saving a transform with an exported model: its options, its files and a plug-in's source."""

import inspect
import shutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from corpusmill.transforms.base import (
    REGISTRY,
    Transform,
    build_transform,
    file_names,
    is_built_in,
    name_of,
)
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.utils.named_files import replace_files
from corpusmill.utils.plugins import plugin_source_digest

EXPORT_SUBFOLDER = "corpusmill"
"""The sub-folder of an export that holds its `ExportConfig` and the files of its transforms."""
_FORMAT = 1


def save_transform(transform: Transform, folder: Path) -> dict[str, Any]:
    copies = {}
    unused = _files_for_training_only(transform)
    for name in file_names(transform, without=unused):
        # A plug-in's string option only counts as a path if it contains a dot or a slash.
        copies[str(name)] = ("./" if isinstance(name, str) else "") + _copy(Path(name), folder)
    # Defaults are written out, so that a later release's defaults cannot change this model.
    options = replace_files(transform.model_dump(mode="json"), copies) | dict.fromkeys(unused)
    saved: dict[str, Any] = {"format": _FORMAT, "name": name_of(transform), "options": options}
    cls = type(transform)
    # An entry point's code is not exported, but editing it must still change the model's digest.
    saved["source_digest"] = plugin_source_digest(cls)
    if ":" in name_of(transform) and not is_built_in(transform):
        saved |= {"source": _copy(Path(inspect.getfile(cls)), folder), "class": cls.__name__}
    return saved


def _files_for_training_only(transform: Transform) -> list[str]:
    """The options whose files inference does not read. A plug-in's may not accept None."""
    if not is_built_in(transform):
        return []
    return [option for option in transform.files() if option in transform.noise_options]


def load_transform(saved: dict[str, Any], folder: Path) -> Transform:
    if saved["format"] != _FORMAT:
        raise InputError(f"{folder} was written by a later release. Upgrade corpusmill.")
    name = saved["name"]
    if "source" not in saved:
        cls = REGISTRY.find(name)
    else:
        try:
            cls = getattr(_import_file(folder / saved["source"]), saved["class"])
        except ImportError as error:
            raise InputError(
                f"The model's transform '{name}' cannot be loaded: {error}. Only its own file "
                "is saved with the model, so install what it imports."
            ) from error
    return build_transform(cls, name, saved["options"], folder)


def _copy(path: Path, folder: Path) -> str:
    name = digest_file(path)[:16] + path.suffix
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / name)
    return name


def _import_file(path: Path) -> ModuleType:
    """The module is named after its content, so two models can load different versions of it."""
    name = f"shipped_transform_{digest_file(path)[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # The import system would leave a __pycache__ in a folder that must not change.
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    # Cache keys and exports read this file, and the folder of the first import may be gone.
    sys.modules[name].__file__ = str(path)
    return sys.modules[name]
