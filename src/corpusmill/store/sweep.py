"""Garbage collection: delete what no run is using and the caller does not want to keep."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from corpusmill.store.backend import Item, StorageBackend
from corpusmill.store.users import active_users

IN_USE = "running flows"

Wanted = Callable[[Sequence[Item]], Mapping[str, Iterable[Item]]]
"""Picks, from all that the store holds, the items to keep for each reason."""


class Amount(NamedTuple):
    items: int
    bytes: int


class GcResult(NamedTuple):
    freed: dict[str, Amount]
    """By step, and under "checkpoints", "attempts" and "local copies"."""
    kept: dict[str, Amount]
    """By reason. A file kept for several reasons counts under the first."""
    users: list[str]


def sweep(backend: StorageBackend, wanted: Wanted, *, dry_run: bool) -> GcResult:
    # Measured first, because `wanted` may download files, and removing those frees nothing.
    copies = backend.cache.trim(0, dry_run=True) if backend.cache else []
    with backend.sweeping():
        now, users = backend.now(), active_users(backend)
        cutoff = min([now, *(user.since for user in users)])
        items = backend.list_items()
        reasons = {**wanted(items), IN_USE: [item for item in items if item.used >= cutoff]}
        left: dict[tuple[str, str], Item] = {(item.kind, item.name): item for item in items}
        counted: set[str] = set()
        kept = {why: _amount(_pop_trees(roots, left), counted) for why, roots in reasons.items()}
        garbage = list(left.values())
        if not dry_run:
            backend.free(garbage, {name for item in garbage for name in item.contents} - counted)
    groups: dict[str, list[Item]] = {}
    for item in sorted(garbage, key=lambda item: (item.kind, item.name)):
        step = item.name.partition("/")[0] if item.kind == "artifacts" else item.kind
        groups.setdefault(step, []).append(item)
    freed = {step: _amount(group, counted) for step, group in groups.items()}
    if backend.cache and not dry_run:
        backend.cache.trim(0)
    if copies:
        freed["local copies"] = Amount(len(copies), sum(copies))
    return GcResult(freed, kept, sorted({user.name for user in users}))


def _pop_trees(roots: Iterable[Item], left: dict[tuple[str, str], Item]) -> list[Item]:
    """Remove the roots and, recursively, their sub-artifacts from `left`, and return them."""
    taken = []
    pending: list[tuple[str, str]] = [(root.kind, root.name) for root in roots]
    while pending:
        if item := left.pop(pending.pop(), None):
            taken.append(item)
            if item.manifest:
                pending += [("artifacts", name) for name in item.manifest.sub_artifacts]
    return taken


def _amount(items: Sequence[Item], counted: set[str]) -> Amount:
    """Sum the sizes of the files that are not yet in `counted`, and add them to it."""
    sizes = {name: size for item in items for name, size in item.contents.items()}
    size = sum(size for name, size in sizes.items() if name not in counted)
    counted.update(sizes)
    return Amount(len(items), size)
