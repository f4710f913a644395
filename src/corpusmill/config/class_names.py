"""Which names mean one class: other spellings of it, and the entries of `labels.map`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

ClassMap = Mapping[str, str | None]
"""New names by old name. None drops the class."""

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0*")


def fold(name: str) -> str:
    """Equal for names that differ only in case, outer spaces or `1` against `1.0`."""
    name = name.strip().lower()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(name)) else name


class Renaming:
    """Takes a name to its class. An exact match wins, so listed spellings stay apart."""

    def __init__(self, names: Iterable[str], class_map: ClassMap) -> None:
        kept = (*names, *filter(None, class_map.values()))
        self._exact: dict[str, str | None] = {**{name: name for name in kept}, **class_map}
        meanings = defaultdict(set)
        for name, meaning in self._exact.items():
            meanings[fold(name)].add(meaning)
        self._folded = {name: found.pop() for name, found in meanings.items() if len(found) == 1}

    def __contains__(self, name: str) -> bool:
        return name.strip() in self._exact or fold(name) in self._folded

    def __call__(self, name: str) -> str | None:
        name = name.strip()
        return self._exact[name] if name in self._exact else self._folded.get(fold(name), name)


def usual_spellings(rows: Mapping[str, int]) -> list[str]:
    """Each class in the spelling that has the most rows, so that a stray one renames nothing."""
    chosen: dict[str, str] = {}
    for name in sorted(rows, key=lambda name: (-rows[name], len(name), name)):
        chosen.setdefault(fold(name), name)
    return list(chosen.values())


def kept_apart(names: Collection[str]) -> list[str]:
    """The names that are listed in more than one spelling."""
    spellings = defaultdict(set)
    for name in names:
        spellings[fold(name)].add(name)
    return [name for name in names if len(spellings[fold(name)]) > 1]


def map_conflicts(class_map: ClassMap, listed: Collection[str]) -> Iterator[str]:
    """Why applying the map twice could differ from applying it once."""
    targets = list(dict.fromkeys(filter(None, class_map.values())))
    entries = defaultdict(list)
    for old, new in (*class_map.items(), *zip(targets, targets, strict=True)):
        entries[fold(old)].append((old, new))
    for target in targets:
        for old, new in entries[fold(target)]:
            if new == target or (old != target and old in listed and target in listed):
                continue
            if old == new:
                yield f"'{target}' and '{old}' are one class. Spell them alike."
            else:
                yield (
                    f"'{target}' is a new name, and is itself "
                    f"{f'renamed to {new!r}' if new else 'dropped'}. "
                    "Map each class straight to its final name."
                )
