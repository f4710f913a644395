"""Resolving class names: variant spellings, and the renaming in `labels.map`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

ClassMap = Mapping[str, str | None]
"""New names by old name. None drops the class."""

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0*")


def fold(name: str) -> str:
    """Normalise a name's case, surrounding spaces, and `1.0` to `1`."""
    name = name.strip().lower()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(name)) else name


class Renaming:
    """Maps a label to its class. Exact matches come first, so listed spellings stay distinct."""

    def __init__(self, names: Iterable[str], class_map: ClassMap) -> None:
        kept = (*names, *filter(None, class_map.values()))
        self._exact: dict[str, str | None] = {**{name: name for name in kept}, **class_map}
        classes = defaultdict(set)
        for name, target in self._exact.items():
            classes[fold(name)].add(target)
        self._folded = {name: found.pop() for name, found in classes.items() if len(found) == 1}

    def __contains__(self, name: str) -> bool:
        return name.strip() in self._exact or fold(name) in self._folded

    def __call__(self, name: str) -> str | None:
        name = name.strip()
        return self._exact[name] if name in self._exact else self._folded.get(fold(name), name)


def usual_spellings(rows: Mapping[str, int]) -> list[str]:
    """The most frequent spelling of each class, given the number of rows for each spelling."""
    chosen: dict[str, str] = {}
    for name in sorted(rows, key=lambda name: (-rows[name], len(name), name)):
        chosen.setdefault(fold(name), name)
    return list(chosen.values())


def with_several_spellings(names: Collection[str]) -> list[str]:
    """The names that are listed in more than one spelling."""
    spellings = Counter(map(fold, set(names)))
    return [name for name in names if spellings[fold(name)] > 1]


def map_conflicts(class_map: ClassMap, listed: Collection[str]) -> Iterator[str]:
    """Errors for chained renamings, where applying the map twice would change the result."""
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
