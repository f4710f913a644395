"""Cache keys, and explanations of how two keys differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from corpusmill.utils.digests import digest_json
from corpusmill.utils.environment import release_of


@dataclass(frozen=True)
class Key:
    """Everything that can change a step's output. Paths, times and hardware are left out."""

    step: str
    version: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, nested as in the recipe so that `plan` can name the one that changed."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Content digests, each under a phrase that completes "... changed"."""
    files: Sequence[tuple[str, str]] = ()
    """The (path, digest) of the user's files, in order. Paths are only for messages."""
    libraries: Sequence[str] = ()
    """Distributions whose version can change the output."""
    checkpoint_keys: Sequence["Key"] = ()
    """The keys of the step's checkpoints, if not this key. New ones go under the first."""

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
            # A recipe has no "settings" level: a transform's options are right under its name.
            dotted = name if inner == "settings" else f"{name}.{inner}".removeprefix(".")
            yield from _value_changes(dotted, before.get(inner), after.get(inner))
    elif _names(before) and _names(before) == _names(after):
        for old_item, new_item in zip(before, after, strict=True):
            yield from _value_changes(f"{name}.{new_item['name']}", old_item, new_item)
    elif before != after:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (before, after))
        yield f"{name} went from {old} to {new}" if len(old + new) < 80 else f"{name} changed"


def _names(value: Any) -> list[Any]:
    """The names in a list of named items, such as transforms. Empty for any other value."""
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return [item["name"] for item in value]
    return []
