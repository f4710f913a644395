"""How a model turns a text into one vector, as its sentence-transformers files describe it."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from corpusmill.store import write_json
from corpusmill.utils.errors import InputError

MODULE_FOLDER = re.compile(r"\d+_\w+")
"""How sentence-transformers names a module's sub-folder, such as `1_Pooling`."""

# Older releases write one flag for each mode. Several modes are concatenated in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
_DENSE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SUPPORTED = "corpusmill runs Transformer, then Pooling, then any Dense and Normalize modules."


@dataclass(frozen=True)
class Dense:
    folder: str
    """The sub-folder with its weights."""
    activation: str
    """The name of a class in `torch.nn`."""

    def weights_in(self, model: Path) -> Path:
        for name in _DENSE_WEIGHTS:
            if (file := model / self.folder / name).is_file():
                return file
        raise InputError(f"{model / self.folder} has no weights. Copy the whole model again.")


@dataclass(frozen=True)
class Normalize:
    """Scales each vector to length 1."""


@dataclass(frozen=True)
class EmbeddingConfig:
    """The defaults, which are mean pooling alone, suit a folder without such files."""

    pooling: tuple[str, ...] = ("mean",)
    include_prompt: bool = True
    """Whether a prompt's tokens are pooled with the text's."""
    layers: tuple[Dense | Normalize, ...] = ()
    """What follows pooling, in order."""
    max_length: int | None = None
    lowercase: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    """By name, such as "query", the text that goes before each input."""
    default_prompt: str = ""
    dimensions: int | None = None
    """If set, only so many leading dimensions are used."""
    similarity: str = "cosine"
    """How two vectors are compared: "cosine", "dot", "euclidean" or "manhattan"."""

    @property
    def query_prompt(self) -> str:
        return self._prompt("query")

    @property
    def document_prompt(self) -> str:
        return self._prompt(*_DOCUMENT_PROMPTS)

    def _prompt(self, *names: str) -> str:
        if not any(map(self.prompts.get, ("query", *_DOCUMENT_PROMPTS))):
            return self.default_prompt
        return next(filter(None, map(self.prompts.get, names)), "")

    def with_prompts(self, query: str, document: str) -> Self:
        """With no other prompts than these two, which are those that a search model learns."""
        default = self.default_prompt if self.default_prompt in (query, document) else ""
        return replace(self, prompts={"query": query, "document": document}, default_prompt=default)

    def to_json(self) -> dict[str, Any]:
        layers = [asdict(each) if isinstance(each, Dense) else "normalize" for each in self.layers]
        return {**asdict(self), "pooling": list(self.pooling), "layers": layers}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        layers = (Normalize() if each == "normalize" else Dense(**each) for each in saved["layers"])
        return cls(**{**saved, "pooling": tuple(saved["pooling"]), "layers": tuple(layers)})

    def write(self, folder: Path, *, width: int, base: Path | None) -> None:
        """Write the files in their older form, which txtai and every release can read.

        `width` is that of the transformer's output. Dense layers are copied from `base`.
        """
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        for position, layer in enumerate(self.layers, start=len(modules)):
            if isinstance(layer, Normalize):
                modules.append(("Normalize", f"{position}_Normalize"))
                continue
            assert base
            modules.append(("Dense", layer.folder))
            (folder / layer.folder).mkdir()
            for file in (layer.weights_in(base), base / layer.folder / "config.json"):
                shutil.copyfile(file, folder / layer.folder / file.name)
        listed = [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(modules)
        ]
        write_json(folder / "modules.json", listed)
        write_json(folder / "1_Pooling/config.json", self._pooling_file(width))
        transformer = {"max_seq_length": self.max_length, "do_lower_case": self.lowercase}
        write_json(folder / "sentence_bert_config.json", transformer)
        defaults = (name for name, text in self.prompts.items() if text == self.default_prompt)
        general = {
            "prompts": self.prompts,
            "default_prompt_name": next(defaults) if self.default_prompt else None,
            "similarity_fn_name": self.similarity,
            "truncate_dim": self.dimensions,
        }
        write_json(folder / "config_sentence_transformers.json", general)

    def _pooling_file(self, width: int) -> dict[str, Any]:
        config = {"word_embedding_dimension": width, "include_prompt": self.include_prompt}
        flags = {flag: mode in self.pooling for flag, mode in _POOLING_FLAGS.items()}
        # Flags cannot give several modes another order than their own.
        if _pooling_modes(flags) != self.pooling:
            return {**config, "pooling_mode": list(self.pooling)}
        return {**config, **flags}

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises InputError if the model's vectors cannot be reproduced."""
        if not (folder / "modules.json").is_file():
            return cls()
        try:
            return cls._read_modules(folder)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"Its sentence-transformers files are damaged ({error!r}). "
                "Copy the whole model again."
            ) from error

    @classmethod
    def _read_modules(cls, folder: Path) -> Self:
        modules = _modules(folder)
        pooling = _read_json(modules[1][1] / "config.json")
        # Older releases named this file after the architecture.
        files = [folder / "sentence_bert_config.json", *folder.glob("sentence_*_config.json")]
        transformer: dict[str, Any] = next((_read_json(f) for f in files if f.is_file()), {})
        general_file = folder / "config_sentence_transformers.json"
        general = _read_json(general_file) if general_file.is_file() else {}
        prompts = {name: text or "" for name, text in (general.get("prompts") or {}).items()}
        if "message" in transformer.get("modality_config", ()):
            raise InputError("Its texts go through a chat template, which is not supported.")
        return cls(
            pooling=_pooling_modes(pooling),
            include_prompt=pooling.get("include_prompt", True),
            layers=tuple(_layer(kind, path) for kind, path in modules[2:]),
            max_length=transformer.get("max_seq_length"),
            lowercase=bool(transformer.get("do_lower_case")),
            prompts=prompts,
            default_prompt=prompts.get(general.get("default_prompt_name"), ""),
            dimensions=general.get("truncate_dim"),
            similarity=general.get("similarity_fn_name") or "cosine",
        )


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Each module's class name and folder."""
    modules = []
    for position, module in enumerate(_read_json(folder / "modules.json")):
        # The classes have moved between releases, so only the package and the last name count.
        name, path = module["type"], module["path"]
        kind = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name
        expected = {0: ["Transformer"], 1: ["Pooling"]}.get(position, ["Dense", "Normalize"])
        if kind not in expected:
            raise InputError(f"Its modules.json lists {name}. {_SUPPORTED}")
        # Files in any other folder would be neither downloaded nor part of the model's digest.
        if not (MODULE_FOLDER.fullmatch(path) if position else path in ("", ".")):
            raise InputError(
                f"Its modules.json has {kind} in '{path}'. "
                "Load the model with sentence-transformers, and save it again."
            )
        modules.append((kind, folder / path))
    if len(modules) < 2:
        raise InputError(f"Its modules.json lists no Pooling. {_SUPPORTED}")
    return modules


def _pooling_modes(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in _POOLING_FLAGS.values()]:
        known = ", ".join(_POOLING_FLAGS.values())
        raise InputError(f"Its pooling mode '{unknown[0]}' is none of {known}.")
    return modes


def _layer(kind: str, folder: Path) -> Dense | Normalize:
    file = folder / "config.json"
    # Older releases save nothing for Normalize.
    config = _read_json(file) if kind == "Dense" or file.is_file() else {}
    columns = {config.get("module_input_name"), config.get("module_output_name")}
    if config.get("use_residual") or columns - {None, "sentence_embedding"}:
        raise InputError(
            f"Its module {folder.name} has a residual connection, or does not act on the pooled "
            "vector. Neither is supported."
        )
    if kind == "Normalize":
        return Normalize()
    activation = config.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.nn."):
        raise InputError(f"Its module {folder.name} uses {activation}, which is not in torch.nn.")
    return Dense(folder.name, activation.rpartition(".")[2])


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        raise InputError(f"{file} is missing or is not JSON. Copy the whole model again.") from None
