"""Converting a torch export to ONNX or CTranslate2. Each format's module is named after it."""

import shutil
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from corpusmill.config.exporting import FormatName
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.fingerprint import fingerprint
from corpusmill.models import converted, hf, layout
from corpusmill.models.formats import FormatConfig
from corpusmill.objectives import Objective
from corpusmill.utils.errors import require_extra

VERSION = 2
"""In cache keys. Raise it when a converter writes other files, or refuses more models."""
# Only training, the gate and `drift` read these files, and they use the torch export.
_TRAINING_RECORDS = (
    layout.TRAINED_ON,
    layout.TRANSFORMED_INPUTS,
    layout.TRAINED_ROWS,
    layout.INPUT_SUMMARY,
)
# By format, which is also the name of the extra that installs them.
_LIBRARIES = {"onnx": ("onnx", "onnx_ir", "onnxruntime"), "ctranslate2": ("ctranslate2",)}


class Converter(Protocol):
    def check_convertible(self, objective: Objective, config: hf.Config, *, int8: bool) -> None:
        """Raise InputError if a model with this config cannot be converted. Needs no weights."""

    def convert(self, export: Path, folder: Path, *, int8: bool) -> None:
        """Add the format's files to `folder`, which has the rest of the export."""


def check_installed(name: FormatName) -> None:
    for library in _LIBRARIES[name]:
        require_extra(library, name, f"export.formats: {name}")


def libraries_of(name: FormatName) -> tuple[str, ...]:
    """For cache keys: the libraries that write and run the format."""
    check_installed(name)
    return (*_LIBRARIES[name], "torch", "transformers")


def converter_for(name: FormatName) -> Converter:
    return cast(Converter, import_module(f"{__name__}.to_{name}"))


def convert(export: Path, folder: Path, name: FormatName, *, int8: bool) -> None:
    """Write the converted export to the new `folder`."""
    weights = shutil.ignore_patterns(
        "*.safetensors", "*.safetensors.index.json", "pytorch_model.bin"
    )
    shutil.copytree(export, folder, ignore=weights, copy_function=shutil.copyfile)
    shutil.rmtree(folder / layout.ADAPTER, ignore_errors=True)
    for record in _TRAINING_RECORDS:
        (folder / record).unlink(missing_ok=True)
    config = ExportConfig.read(export)
    converted.record_tokenizer(export, folder, config.max_length)
    converter_for(name).convert(export, folder, int8=int8)
    source = fingerprint(export) if config.gives_vectors else None
    FormatConfig(runtime=name, int8=int8, source=source).write(folder)
