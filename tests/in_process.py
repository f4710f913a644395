"""Real training in the test's own process, which saves importing torch again for each model."""

import threading


def train_here(spec, on_curve=None):
    """Stands in for `train_in_child`."""
    from corpusmill.training.fitting import fit

    def report(event, **fields):
        if event == "curve" and on_curve:
            on_curve(fields["step"], fields["values"])

    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, threading.Event(), report)
