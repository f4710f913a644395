"""What `corpusmill gc` keeps."""

from collections.abc import Sequence
from contextlib import suppress

from corpusmill.steps import gc_history
from corpusmill.steps.readings import Readings
from corpusmill.store import Store
from corpusmill.store.backend import Item
from corpusmill.store.sweep import Amount, GcResult, sweep
from corpusmill.tracking.registered_models import RegisteredModels, registered_models
from corpusmill.tracking.stored_exports import COPY_STEP
from corpusmill.tracking.unfinished_uploads import remove_unfinished_uploads, remove_unused_formats


def collect_garbage(store: Store, *, dry_run: bool = False) -> GcResult:
    """Free all but what running flows, each recipe's last runs and registered models use."""
    # Ask MLflow before the sweep, which blocks runs. A model that is registered in between is
    # still kept, because it belongs to a recent run.
    holdings = registered_models()

    def wanted(items: Sequence[Item]) -> dict[str, list[Item]]:
        requests = gc_history.read_requests(store)
        recent = list(gc_history.recent(requests, {item.name for item in items if item.manifest}))
        names = {name for request in recent for name in (request.artifact, *request.shares)}
        keys = {name.partition("/")[2] for name in names}
        if not dry_run:
            old = [request for request in requests if request not in recent]
            _record_rows(store, old)
            for request in old:
                store.backend.remove(request.record)
        return {
            "registered models": [item for item in items if _is_registered(item, holdings)],
            "last runs": [item for item in items if item.name in names],
            "interrupted training": [
                item for item in items if item.kind == "checkpoints" and item.name in keys
            ],
        }

    in_mlflow = {
        "unfinished uploads to MLflow": remove_unfinished_uploads(store, dry_run=dry_run),
        "unused formats in MLflow": remove_unused_formats(store, dry_run=dry_run),
    }
    result = sweep(store.backend, wanted, dry_run=dry_run)
    for what, sizes in in_mlflow.items():
        if sizes:
            result.freed[what] = Amount(len(sizes), sum(sizes))
    return result


def _record_rows(store: Store, requests: Sequence[gc_history.Request]) -> None:
    """Keep the hashes of ingested rows, by which `forget` knows what the runs had read."""
    readings = Readings(store)
    with suppress(OSError):  # On a full disk, freeing room comes first.
        readings.record(readings.stored(requests))


def _is_registered(item: Item, holdings: RegisteredModels) -> bool:
    """Whether it is a version's export or format, or the scores or download of an aliased one."""
    step, _, key = item.name.partition("/")
    if step == "finetune":
        return key in holdings.keys
    if item.manifest is None:
        return False
    if step == COPY_STEP and (digest := item.manifest.key["settings"].get("digest")):
        return digest in holdings.formats
    return item.manifest.key["inputs"].get("the model") in holdings.aliased
