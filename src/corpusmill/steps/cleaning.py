"""What `corpusmill gc` keeps."""

from collections.abc import Sequence

from corpusmill.steps import history
from corpusmill.store import Store
from corpusmill.store.backend import Item
from corpusmill.store.sweep import Swept, sweep
from corpusmill.tracking.holdings import Holdings, registered_models


def collect_garbage(store: Store, *, dry_run: bool = False) -> Swept:
    """Free all but what running flows, each recipe's last runs and registered models use."""
    # Before the sweep, for which runs wait. A model registered meanwhile is of a last run.
    holdings = registered_models()

    def wanted(items: Sequence[Item]) -> dict[str, list[Item]]:
        requests = history.read_requests(store)
        recent = list(history.recent(requests, {item.name for item in items if item.manifest}))
        names = {name for request in recent for name in (request.artifact, *request.shares)}
        keys = {name.partition("/")[2] for name in names}
        for old in () if dry_run else {r.record for r in requests} - {r.record for r in recent}:
            store.backend.remove(old)
        return {
            "registered models": [item for item in items if _is_registered(item, holdings)],
            "last runs": [item for item in items if item.name in names],
            "interrupted training": [
                item for item in items if item.kind == "checkpoints" and item.name in keys
            ],
        }

    return sweep(store.backend, wanted, dry_run=dry_run)


def _is_registered(item: Item, holdings: Holdings) -> bool:
    """A version's export; and of one with an alias, its scores and its copy from MLflow too."""
    step, _, key = item.name.partition("/")
    if step == "finetune":
        return key in holdings.keys
    return item.manifest is not None and (
        item.manifest.key["inputs"].get("the model") in holdings.aliased
    )
