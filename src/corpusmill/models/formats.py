"""The formats that an export is converted to, and which runtime a folder is for.

A converted export is a whole export, with the tokenizer and the transforms, that has the format's
files in place of torch's weights. It answers alone, or as a sub-folder of the torch export.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel

from corpusmill.config.exporting import FormatName
from corpusmill.store import write_json
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
from corpusmill.utils.errors import InputError, suggest

TORCH = "torch"
FORMATS: tuple[FormatName, ...] = get_args(FormatName)
RUNTIMES = (*FORMATS, TORCH)
"""The fastest first."""
# Without VNNI, a CPU adds two products of 255 and a weight in 16 bits, which must not overflow.
MAX_INT8_WEIGHT = 63
FORMAT_CONFIG = f"{EXPORT_SUBFOLDER}/runtime.json"


class FormatConfig(BaseModel, frozen=True):
    format: Literal[1] = 1
    runtime: FormatName
    int8: bool
    source: str | None = None
    """For an embedding model, the fingerprint of the torch export."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None for a torch export."""
        if not (folder / FORMAT_CONFIG).is_file():
            return None
        content = json.loads((folder / FORMAT_CONFIG).read_bytes())
        if content.get("format") != 1:
            raise InputError(f"{folder} was exported by a newer release. Upgrade corpusmill.")
        return cls.model_validate(content)

    def write(self, folder: Path) -> None:
        write_json(folder / FORMAT_CONFIG, self.model_dump(exclude_none=True))


def runtime_of(folder: Path) -> str:
    config = FormatConfig.read(folder)
    return config.runtime if config else TORCH


def runtime_name(folder: Path) -> str:
    """As an answer names it: `torch`, `onnx` or `onnx-int8`, for example."""
    config = FormatConfig.read(folder)
    return f"{config.runtime}-int8" if config and config.int8 else runtime_of(folder)


def folders_by_runtime(export: Path) -> dict[str, Path]:
    """The export itself, and the converted exports in its sub-folders."""
    converted = {str(name): export / name for name in FORMATS if FormatConfig.read(export / name)}
    return {runtime_of(export): export, **converted}


def choose_runtime(model: object, shipped: Collection[str], wanted: str | None) -> str:
    """`wanted` if the model has it. Without a wish, the fastest that it has."""
    if wanted is None:
        return next(name for name in RUNTIMES if name in shipped)
    if wanted not in RUNTIMES:
        raise InputError(f"There is no runtime '{wanted}'. {suggest(wanted, RUNTIMES)}")
    if wanted not in shipped and TORCH not in shipped:
        raise InputError(
            f"{model} has only the format {' and '.join(shipped)}. For {wanted}, name the export "
            "or the version that it came from."
        )
    if wanted not in shipped:
        raise InputError(
            f"{model} did not ship for {wanted}, only for {' and '.join(shipped)}. The recipe's "
            "`export.formats` adds a format, without training again."
        )
    return wanted
