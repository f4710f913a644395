"""Loading models that come with Python code of their own, which runs only with consent.

In a run, `model.trust_remote_code` gives it. An export cannot vouch for itself, so whoever loads
one later sets CORPUSMILL_TRUST_REMOTE_CODE. transformers is always told the answer, because it
would otherwise ask on standard input.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from corpusmill.config.training import Model
from corpusmill.models import hf
from corpusmill.models.layout import is_export
from corpusmill.utils.errors import InputError

_recipe_consents = ContextVar("recipe_consents", default=False)


@contextmanager
def consent_of(settings: Model | None) -> Iterator[None]:
    """Within the block, models' own code runs if this `model` section allows it."""
    token = _recipe_consents.set(bool(settings and settings.trust_remote_code))
    try:
        yield
    finally:
        _recipe_consents.reset(token)


def may_run_code(folder: Path) -> bool:
    """The value of `trust_remote_code` for a folder. Refuses an export that needs consent."""
    if not is_export(folder):
        return _recipe_consents.get()
    if not exported_with_code(folder):
        return False
    if _recipe_consents.get() or os.environ.get("CORPUSMILL_TRUST_REMOTE_CODE") == "1":
        return True
    raise InputError(
        f"{folder} has Python code of its own, which loading it would run. Read its .py files, "
        "and if you trust them, set CORPUSMILL_TRUST_REMOTE_CODE=1."
    )


def exported_with_code(folder: Path) -> bool:
    """Whether this is an export that was trained with the code that it holds."""
    if not is_export(folder) or not any(folder.glob("*.py")):
        return False
    configs = [folder / "config.json", folder / "tokenizer_config.json"]
    return any("auto_map" in json.loads(file.read_bytes()) for file in configs if file.is_file())


def refusal(model: object) -> InputError:
    return InputError(
        f"model: {model} has Python code of its own, which loading it would run. Read its .py "
        "files, and if you trust them, set `model.trust_remote_code: true`."
    )


def from_pretrained(auto_class: Any, folder: Path, **options: Any) -> Any:
    """A config, tokenizer or model, as `auto_class.from_pretrained` returns it."""
    trusted = may_run_code(Path(folder))
    try:
        return auto_class.from_pretrained(folder, trust_remote_code=trusted, **options)
    except ValueError as error:
        if not trusted and "trust_remote_code" in str(error):
            raise refusal(folder) from None
        raise


def from_config(auto_class: Any, config: hf.Config) -> Any:
    """A model with new weights, for a config that was loaded from a folder."""
    trusted = may_run_code(Path(config.name_or_path or ""))
    return auto_class.from_config(config, trust_remote_code=trusted)
