"""An export as a model that MLflow can load and serve."""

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
        # Not corpusmill itself: on a package index, that name may be a stranger's.
        pip_requirements=[f"{name}=={release_of(name)}" for name in ("torch", "transformers")],
    )
