"""Saves an export as an MLflow pyfunc model, with a signature and an input example."""

from pathlib import Path

from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

from corpusmill.inference.example_input import example_input
from corpusmill.inference.export_config import ExportConfig
from corpusmill.utils.environment import release_of

_TASKS_THAT_ANSWER_IN_TEXT = (
    "seq2seq",
    "causal-lm",
    "preference",
    "masked-lm",
    "question-answering",
)


def save_pyfunc(export: Path, folder: Path) -> None:
    from mlflow import pyfunc
    from mlflow.models import ModelSignature

    config = ExportConfig.read(export)
    params = [ParamSpec("corpus", "string", ""), ParamSpec("scores", "boolean", False)]
    if config.gives_vectors:
        params.append(ParamSpec("input_type", "string", ""))
    # MLflow casts every input to the input schema, and no schema lets all our forms through: named
    # columns lose a list of texts, and an unnamed one loses all of a mapping's roles but the first.
    signature = ModelSignature(
        outputs=Schema([ColSpec(_prediction_type(config))]), params=ParamSchema(params)
    )
    example = [example_input(config)]
    corpus = {"corpus": next(iter(config.corpora))}
    # Given a signature and requirements, MLflow does not load the model to run the example.
    pyfunc.save_model(
        str(folder),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"export": str(export)},
        signature=signature,
        input_example=(example, corpus) if config.corpora_differ else example,
        # corpusmill is not listed, because someone else may own that name on a package index.
        pip_requirements=[f"{name}=={release_of(name)}" for name in ("torch", "transformers")],
    )


def _prediction_type(config: ExportConfig) -> DataType | Array | AnyType:
    """The type of one prediction without `scores`. MLflow shows it, and does not enforce it."""
    if config.task == "text-classification":
        kind = config.task_config["labels"]["kind"]
        if kind == "regression":
            return DataType.double
        return Array(DataType.string) if kind == "multi" else DataType.string
    if config.task_config.get("tool_calls"):
        return AnyType()
    if config.gives_vectors:
        return Array(DataType.double)
    if config.task == "reranking":
        return DataType.double
    if config.task == "token-detection":
        return Array(DataType.string)
    if config.task == "token-classification":
        return Array(AnyType())
    return DataType.string if config.task in _TASKS_THAT_ANSWER_IN_TEXT else AnyType()
