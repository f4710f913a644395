"""Freeing what nobody uses and nobody has asked to keep."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from corpusmill.store.backend import Item, StorageBackend
from corpusmill.store.users import present_users

IN_USE = "running flows"

Wanted = Callable[[Sequence[Item]], Mapping[str, Iterable[Item]]]
"""Picks, from all that the store holds, the items to keep for each reason."""


class Amount(NamedTuple):
    items: int
    bytes: int


class Swept(NamedTuple):
    freed: dict[str, Amount]
    """By step, and under "checkpoints", "attempts" and "local copies"."""
    kept: dict[str, Amount]
    """By reason. What is shared counts under the first."""
    users: list[str]


def sweep(backend: StorageBackend, wanted: Wanted, *, dry_run: bool) -> Swept:
    with backend.sweeping():
        now, users = backend.now(), present_users(backend)
        horizon = min([now, *(user.since for user in users)])
        items = backend.survey()
        reasons = {**wanted(items), IN_USE: [item for item in items if item.used >= horizon]}
        left: dict[tuple[str, str], Item] = {(item.kind, item.name): item for item in items}
        counted: set[str] = set()
        kept = {reason: _amount(_take(roots, left), counted) for reason, roots in reasons.items()}
        doomed = list(left.values())
        if not dry_run:
            backend.free(doomed, {name for item in doomed for name in item.contents} - counted)
    groups: dict[str, list[Item]] = {}
    for item in sorted(doomed, key=lambda item: (item.kind, item.name)):
        step = item.name.partition("/")[0] if item.kind == "artifacts" else item.kind
        groups.setdefault(step, []).append(item)
    freed = {step: _amount(group, counted) for step, group in groups.items()}
    if backend.cache and (sizes := backend.cache.trim(0, dry_run=dry_run)):
        freed["local copies"] = Amount(len(sizes), sum(sizes))
    return Swept(freed, kept, sorted({user.name for user in users}))


def _take(roots: Iterable[Item], left: dict[tuple[str, str], Item]) -> list[Item]:
    """Takes the roots out of `left`, with the shares that they were built from, and theirs."""
    taken = []
    pending: list[tuple[str, str]] = [(root.kind, root.name) for root in roots]
    while pending:
        if item := left.pop(pending.pop(), None):
            taken.append(item)
            pending += (
                [("artifacts", name) for name in item.manifest.shares] if item.manifest else []
            )
    return taken


def _amount(items: Sequence[Item], counted: set[str]) -> Amount:
    sizes = {name: size for item in items for name, size in item.contents.items()}
    size = sum(size for name, size in sizes.items() if name not in counted)
    counted.update(sizes)
    return Amount(len(items), size)
