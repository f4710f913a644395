"""From raw text corpora to an evaluated, registered model, with one recipe file."""

from corpusmill.environment import silence_telemetry
from corpusmill.errors import InputError

__all__ = ["InputError"]

# Prefect, MLflow and the hub client read these switches when they are first imported.
silence_telemetry()
