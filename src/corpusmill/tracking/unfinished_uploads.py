"""Removes from MLflow the models that a killed run began to upload and never registered."""

from corpusmill.store import Store
from corpusmill.tracking import logged_models
from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.registry import ModelRegistry, all_pages


@mlflow_failures()
def remove_unfinished_uploads(store: Store, *, dry_run: bool) -> list[int]:
    """Returns the size of each, in bytes."""
    sizes = []
    for experiment in all_pages(connect().search_experiments):
        if not logged_models.unregistered(experiment.experiment_id, store):
            continue
        # A live upload holds this lock until its version exists.
        with ModelRegistry(experiment.name, store).lock():
            for model in logged_models.unregistered(experiment.experiment_id, store):
                sizes.append(logged_models.size_of(model))
                if not dry_run:
                    logged_models.delete(model)
    return sizes
