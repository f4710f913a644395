"""The code of a registered model. MLflow stores a copy of this file with each version and runs
it on loading, so it may use only corpusmill's public names."""

from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from corpusmill import InputError, load_model


class RawTextModel(PythonModel):
    # Without this, MLflow warns, at every load, that it cannot derive a schema from `predict`.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._model = load_model(context.artifacts["export"])

    # No annotation on `model_input`: MLflow would turn it into a schema that allows one form.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        params = params or {}
        options = {name: params[name] for name in ("corpus", "input_type") if params.get(name)}
        # Only an embedding model's signature has this parameter.
        keys = ("query", "document", "positive") if "input_type" in params else ()
        try:
            answers = self._model.predict(_inputs(model_input, keys), **options)
        except InputError as error:  # The server then returns the message without a traceback.
            raise MlflowException.invalid_parameter_value(str(error)) from None
        if params.get("scores"):
            return answers
        return list(map(_prediction, answers))


def _prediction(answer: dict[str, Any]) -> Any:
    if "tool_calls" in answer:  # The text alone would be empty where the model only calls.
        return answer
    return None if answer.get("abstain") else answer["prediction"]


def _inputs(data: Any, keys: tuple[str, ...]) -> Any:
    if hasattr(data, "columns"):  # A data frame; one column is the text, unless it is a key.
        is_text = len(data.columns) == 1 and data.columns[0] not in keys
        return _plain(data.iloc[:, 0] if is_text else data.to_dict("records"))
    if isinstance(data, dict) and all(getattr(column, "ndim", 0) for column in data.values()):
        data = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    data = _plain(data)
    return [data] if isinstance(data, str | dict) else data


def _plain(value: Any) -> Any:
    """MLflow's server turns the values in a request's `inputs` into arrays, even single texts."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list) else value


set_model(RawTextModel())
