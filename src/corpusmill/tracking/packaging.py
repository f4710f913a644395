"""Saves an export as an MLflow pyfunc model."""

import warnings
from pathlib import Path

from corpusmill.utils.environment import release_of


def save_pyfunc(export: Path, folder: Path) -> None:
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    # An example would be run through the model, and a cached run must not load one.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    pyfunc.save_model(
        str(folder),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"export": str(export)},
        signature=ModelSignature(params=ParamSchema([ParamSpec("corpus", "string", "")])),
        # corpusmill is not listed, because someone else may own that name on a package index.
        pip_requirements=[f"{name}=={release_of(name)}" for name in ("torch", "transformers")],
    )
