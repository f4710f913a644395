"""The server's Prometheus metrics. No label holds anything that a client chose."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_INPUTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests to the model.", "status")
        self.request_seconds = self._histogram(
            "request_seconds", "The time to answer a request with status 200.", _SECONDS
        )
        inputs = self._counter("inputs", "Inputs of accepted requests.", "outcome")
        self.inputs = {
            outcome: inputs.labels(outcome) for outcome in ("answered", "bad", "failed", "dropped")
        }
        self.truncated = self._counter("truncated", "Answers whose input or output was cut.")
        self.abstained = self._counter("abstained", "Answers that the model was too unsure of.")
        self.batch_inputs = self._histogram("batch_inputs", "The inputs in a batch.", _INPUTS)
        self.batch_seconds = self._histogram("batch_seconds", "The time for a batch.", _SECONDS)
        self.load_failures = self._counter("load_failures", "Failed attempts to load a version.")

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"corpusmill_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"corpusmill_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"corpusmill_{name}", meaning, buckets=buckets, registry=self.registry)
