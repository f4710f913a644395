"""From raw text corpora to an evaluated, registered model, with one recipe file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from corpusmill.utils.environment import silence_telemetry
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.api.notebook import finetune
    from corpusmill.api.trained_model import load_model
    from corpusmill.recipe import Recipe, load_recipe

__all__ = ["InputError", "Recipe", "finetune", "load_model", "load_recipe"]

# Prefect, MLflow and the hub client read these switches when they are first imported.
silence_telemetry()

# Imported on first use, so that `corpusmill --help` does not wait for Arrow.
_MODULES = {
    "Recipe": "recipe",
    "finetune": "api.notebook",
    "load_recipe": "recipe",
    "load_model": "api.trained_model",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'corpusmill' has no attribute '{name}'")
    return getattr(import_module(f"corpusmill.{_MODULES[name]}"), name)
