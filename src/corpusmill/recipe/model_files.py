"""Which of the files in a folder or a hub repository make up the model."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath

from corpusmill.models.embedding_config import MODULE_FOLDER
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER

CONFIG_FILE = "config.json"
_SUPPORT_FILES = (".json", ".txt", ".model", ".spm", ".jinja", ".codes")
# A model's own tokenizer may read formats that those of transformers do not.
_CODE_FILES = (".py", ".tiktoken", ".bpe", ".vocab")
# In the order in which transformers looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Chat templates, the two models of token detection, and sentence-transformers' modules.
_USED_FOLDER = re.compile(
    f"additional_chat_templates|generator|discriminator|{MODULE_FOLDER.pattern}"
)
_NEVER_LOADED = re.compile(
    r"(readme|licen[cs]e|notice|requirements).*|.*(results|\.index\..*json)(\.json|\.txt)?"
    r"|trainer_state\.json|adapter_config\.json",
    re.IGNORECASE,
)

ShardReader = Callable[[str], Iterable[str]]
"""Given the path of an index of weights, returns the names of the shards that it lists."""


def local_files(names: list[str], *, with_code: bool = False) -> tuple[str, ...]:
    """The files at the top of a folder that its digest covers."""
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.startswith("model") and n.endswith(".safetensors")] or [
        n for n in names if n.startswith("pytorch_model") and n.endswith(".bin")
    ]
    suffixes = _SUPPORT_FILES + _CODE_FILES if with_code else _SUPPORT_FILES
    return tuple(sorted(weights + [name for name in names if name.endswith(suffixes)]))


def module_files(names: Iterable[str]) -> tuple[str, ...]:
    """The files in sentence-transformers' sub-folders."""
    return tuple(sorted(name for name in names if MODULE_FOLDER.fullmatch(name.rpartition("/")[0])))


def hub_files(names: Collection[str], shards_of: ShardReader, *, with_code: bool) -> list[str]:
    """The files to download: one set of weights for each model, and what is loaded with them."""
    suffixes = _SUPPORT_FILES + _CODE_FILES if with_code else _SUPPORT_FILES
    used = {name for name in names if name.startswith(f"{EXPORT_SUBFOLDER}/")}
    folders = {""}
    for name in names:
        folder, _, file = name.rpartition("/")
        if folder and not _USED_FOLDER.fullmatch(folder):
            continue
        folders.add(folder)
        if file.endswith(suffixes) and not _NEVER_LOADED.fullmatch(file):
            used.add(name)
    for folder in folders:
        used.update(_weights_in(PurePosixPath(folder), names, shards_of))
    return sorted(used)


def has_weights(files: Collection[str]) -> bool:
    return any(name in files for name in _WEIGHTS)


def _weights_in(folder: PurePosixPath, names: Collection[str], shards_of: ShardReader) -> list[str]:
    """The first complete set of weights."""
    for first in (str(folder / name) for name in _WEIGHTS):
        if first not in names:
            continue
        shards = shards_of(first) if first.endswith(".json") else ()
        files = [first, *(str(folder / shard) for shard in shards)]
        if all(file in names for file in files):
            return files
    return []
