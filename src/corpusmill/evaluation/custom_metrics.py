"""The user's own metrics, which `evaluate.metrics` names as `module:function`."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from corpusmill.config.sections import Evaluate
from corpusmill.objectives.common.scoring import Case, Scorer
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.errors import InputError

_digest_when_loaded: dict[object, str] = {}


@dataclass(frozen=True)
class CustomMetric:
    target: str
    """`module:function`."""
    function: Callable[[list[Any], list[Any]], object]
    digest: str
    """Of the named module's source, and of the module that defines the function."""

    @property
    def lower_is_better(self) -> bool:
        return bool(getattr(self.function, "lower_is_better", False))

    def scorer(self, cases: Sequence[Case]) -> Scorer:
        predictions = np.fromiter((case.prediction for case in cases), object, len(cases))
        references = np.fromiter((case.reference for case in cases), object, len(cases))
        return lambda at: self._call(predictions[at].tolist(), references[at].tolist())

    def _call(self, predictions: list[Any], references: list[Any]) -> float:
        try:
            score = self.function(predictions, references)
        except Exception as error:
            raise InputError(
                f"evaluate.metrics: {self.target} raised {type(error).__name__}: {error}"
                f"{self._place(error)}. It also scores trivial answers and resampled rows, where "
                "a class may be absent. Return float('nan') where the metric is undefined."
            ) from error
        if not isinstance(score, Real) or math.isinf(score):
            found = score if isinstance(score, Real) else f"a value of type {type(score).__name__}"
            raise InputError(
                f"evaluate.metrics: {self.target} returned {found}. Return one finite number, or "
                "float('nan') where the metric is undefined."
            )
        return float(score)

    def _place(self, error: Exception) -> str:
        file = getattr(sys.modules.get(self.target.partition(":")[0]), "__file__", None)
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        return f" ({file}, line {lines[-1]})" if lines else ""


CustomMetrics = Mapping[str, CustomMetric]
"""By name, which is that of the function."""
NO_METRICS: CustomMetrics = {}


def load_metrics(settings: Evaluate) -> CustomMetrics:
    return {name: _load(target) for name, target in settings.custom_metrics.items()}


def metric_settings(settings: Evaluate) -> dict[str, Any]:
    """For cache keys. It is empty without custom metrics, which leaves a key as it was."""
    digests = [[name, metric.digest] for name, metric in load_metrics(settings).items()]
    return {"evaluate": {"metrics": digests}} if digests else {}


def _load(target: str) -> CustomMetric:
    try:
        function = resolve_name(target)
    except Exception as error:
        raise InputError(
            f"evaluate.metrics: Cannot load '{target}': {error}. "
            "Put its module beside the recipe, or install it."
        ) from error
    try:
        inspect.signature(function).bind([], [])
    except TypeError:
        raise InputError(
            f"evaluate.metrics: '{target}' must be a function of two lists: the predictions and "
            "the references."
        ) from None
    modules = {target.partition(":")[0], getattr(function, "__module__", None) or ""}
    files = [getattr(sys.modules.get(name), "__file__", None) for name in sorted(modules)]
    digest = digest_json([digest_file(Path(file)) for file in files if file])
    # Otherwise the old code's scores would be stored under the new code's key.
    if _digest_when_loaded.setdefault(function, digest) != digest:
        raise InputError(
            f"The source of {target} changed after it was imported. Run the command again, or in "
            "a notebook reload the module."
        )
    return CustomMetric(target, function, digest)
