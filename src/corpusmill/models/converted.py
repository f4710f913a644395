"""The tokenizer and the config of a converted export, which load without torch.

`AutoTokenizer` and transformers' config classes import torch. So what they decide is written down
when the export is converted.
"""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from corpusmill.models import hf, pretrained
from corpusmill.store import write_json
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.utils.errors import InputError

_TOKENIZER_CONFIG = "tokenizer_config.json"


def record_tokenizer(export: Path, folder: Path, max_length: int | None) -> None:
    """Write the tokenizer's class, and the length at which the torch export cuts its inputs."""
    tokenizer = pretrained.load_tokenizer(export)
    settings = json.loads((export / _TOKENIZER_CONFIG).read_bytes())
    settings["tokenizer_class"] = type(tokenizer).__name__
    settings["model_max_length"] = length_limit(tokenizer, pretrained.config_of(export), max_length)
    write_json(folder / _TOKENIZER_CONFIG, settings)


def load_tokenizer(folder: Path) -> hf.Tokenizer:
    """Its `model_max_length` is the length at which to cut inputs."""
    if find_spec("torch") is None:
        # transformers would say on import that no model can run without torch.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import transformers

    name = json.loads((folder / _TOKENIZER_CONFIG).read_bytes())["tokenizer_class"]
    tokenizer_class = getattr(transformers, name, None)
    if not hasattr(tokenizer_class, "vocab_files_names"):
        raise InputError(
            f"{folder} needs the tokenizer {name}, which transformers "
            f"{transformers.__version__} does not have. Install the version that exported it."
        )
    return cast(hf.Tokenizer, getattr(transformers, name).from_pretrained(folder))


def load_config(folder: Path) -> SimpleNamespace:
    """The settings in config.json, without the defaults and aliases that its class would add."""
    return SimpleNamespace(**json.loads((folder / "config.json").read_bytes()))
