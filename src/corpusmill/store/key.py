"""What identifies a piece of work, and how two such identities differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from corpusmill.utils.digests import digest_json
from corpusmill.utils.environment import release_of


@dataclass(frozen=True)
class Key:
    """All that can change a step's output. Paths, times and hardware stay out."""

    step: str
    version: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, nested as in the recipe so that `plan` can name the one that changed."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Content digests, each under a phrase that completes "... changed"."""
    files: Sequence[tuple[str, str]] = ()
    """The (path, digest) of the user's files, in order. The path serves only to explain."""
    libraries: Sequence[str] = ()
    """Distributions whose version can change the output."""
    checkpoint_keys: Sequence["Key"] = ()
    """Where the work's checkpoints lie, if not under this key. New ones go under the first."""

    @cached_property
    def description(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "version": self.version,
            "settings": json.loads(json.dumps(self.settings)),
            "inputs": dict(self.inputs),
            "files": [digest for _, digest in self.files],
            "libraries": {name: release_of(name) for name in sorted(self.libraries)},
        }

    @cached_property
    def digest(self) -> str:
        return digest_json(self.description)[:32]

    @property
    def name(self) -> str:
        """The name of the artifact under this key."""
        return f"{self.step}/{self.digest}"

    def record(self) -> dict[str, Any]:
        """What `changes_since` needs from an earlier run."""
        return {**self.description, "paths": [path for path, _ in self.files]}

    def changes_since(self, earlier: Mapping[str, Any]) -> list[str]:
        now = self.record()
        changes = list(_file_changes(earlier, now))
        changes += [
            f"{name} changed"
            for name in {**now["inputs"], **earlier["inputs"]}
            if now["inputs"].get(name) != earlier["inputs"].get(name)
        ]
        changes += _value_changes("", earlier["settings"], now["settings"])
        changes += [
            f"{name} went from {earlier['libraries'][name]} to {release}"
            for name, release in now["libraries"].items()
            if earlier["libraries"].get(name, release) != release
        ]
        if earlier["version"] != self.version:
            changes.append("this release of corpusmill computes the step differently")
        return changes


def _file_changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if earlier["files"] == now["files"]:
        return
    if sorted(earlier["files"]) == sorted(now["files"]):
        yield "the order of the files changed"
        return
    for path, digest in zip(now["paths"], now["files"], strict=True):
        if now["files"].count(digest) > earlier["files"].count(digest):
            yield f"{path} changed" if path in earlier["paths"] else f"{path} is new"
    for path, digest in zip(earlier["paths"], earlier["files"], strict=True):
        if path not in now["paths"] and earlier["files"].count(digest) > now["files"].count(digest):
            yield f"{path} is gone"


def _value_changes(name: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for inner in {**after, **before}:
            # A unit's options stand directly under its name in the recipe.
            dotted = name if inner == "settings" else f"{name}.{inner}".removeprefix(".")
            yield from _value_changes(dotted, before.get(inner), after.get(inner))
    elif _same_units(before, after):
        for old_unit, new_unit in zip(before, after, strict=True):
            yield from _value_changes(f"{name}.{new_unit['name']}", old_unit, new_unit)
    elif before != after:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (before, after))
        yield f"{name} went from {old} to {new}" if len(old + new) < 80 else f"{name} changed"


def _same_units(before: Any, after: Any) -> bool:
    """Whether both are lists of the same named units, such as transforms."""

    def names(units: Any) -> list[Any] | None:
        if isinstance(units, list) and all(isinstance(u, dict) and "name" in u for u in units):
            return [unit["name"] for unit in units]
        return None

    return names(before) is not None and names(before) == names(after)
