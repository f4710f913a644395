"""The real trainer, without a new process's imports for each model."""

import threading


def train_here(spec, on_curve=None):
    """Stands in for `train_in_child`."""
    from corpusmill.training.fitting import fit

    def report(event, **task_config):
        if event == "curve" and on_curve:
            on_curve(task_config["step"], task_config["values"])

    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, threading.Event(), report)
