"""Removes from MLflow what a killed run began to upload, and formats that no version uses."""

from corpusmill.store import Store
from corpusmill.tracking import formats, logged_models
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


@mlflow_failures()
def remove_unused_formats(store: Store, *, dry_run: bool) -> list[int]:
    """Returns the size of each, in bytes."""
    sizes = []
    query = f"tags.`{formats.LEFTOVERS}` = '{logged_models.uploader_id(store)}'"
    for found in list(all_pages(connect().search_model_versions, query)):
        registry = ModelRegistry(found.name, store)
        with registry.lock():
            version = registry.version(int(found.version))
            sizes += formats.remove_leftovers(registry, version, dry_run=dry_run)
    return sizes
