import threading

import pytest

from corpusmill.steps import finetune


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    """Records the trainer's events; a step number in `stop_at` acts as SIGTERM does."""
    from corpusmill.training.fitting import fit

    class Training:
        def __init__(self):
            self.events, self.stop_at = [], None

        def __call__(self, spec, *_):
            stop = threading.Event()

            def report(event, **fields):
                self.events.append({"event": event, **fields})
                if event == "step" and fields["step"] == self.stop_at:
                    stop.set()

            spec.checkpoints.mkdir(parents=True, exist_ok=True)
            fit(spec, stop, report)

    monkeypatch.setattr(finetune, "train_in_child", training := Training())
    return training
