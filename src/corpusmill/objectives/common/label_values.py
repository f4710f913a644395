"""How labels are written in a file: as names, numbers, lists, positions, vectors or tags."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Literal

from corpusmill.config.class_names import ClassMap, Renaming, fold, map_conflicts
from corpusmill.config.sections import Labels
from corpusmill.utils.errors import InputError

RawLabel = str | list[str]
Kind = Literal["single", "multi", "regression"]

OUTSIDE = "O"
PREFIXED_TAG = re.compile(r"([BIESLU]-)(.+)", re.IGNORECASE)


def kind_of(settings: Labels, values: Sequence[RawLabel]) -> Kind:
    if settings.kind or settings.separator:
        return settings.kind or "multi"
    renaming = Renaming([], settings.map or {})
    mapped = (renaming(value) if isinstance(value, str) else value for value in values)
    return _infer_kind([value for value in mapped if value is not None])


def _infer_kind(values: Sequence[RawLabel]) -> Kind:
    texts = {value.strip() for value in values if isinstance(value, str)}
    if any(isinstance(value, list) for value in values):
        return "multi"
    numbers = [number for text in texts if (number := as_number(text)) is not None]
    # A majority is enough, so that one "n/a" among scores is reported as an error later.
    if 2 * len(numbers) > len(texts) and not all(number.is_integer() for number in numbers):
        return "regression"
    for separator in ",;|":
        for text in sorted(texts):
            if separator in text and any(name.strip() in texts for name in text.split(separator)):
                raise InputError(
                    f"The label '{text}' could be one class or several. Set `labels: "
                    f'{{kind: multi, separator: "{separator}"}}` or `labels: {{kind: single}}`. '
                    "If it is a number, write it with a decimal point."
                )
    return "single"


def split_label(value: RawLabel, kind: Kind, separator: str) -> list[str]:
    if isinstance(value, str):
        value = value.split(separator) if kind == "multi" else [value]
    return [name.strip() for name in value if name.strip()]


def are_vectors(values: Sequence[RawLabel]) -> bool:
    if not all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values):
        return False
    return bool(values) and {as_number(flag) for value in values for flag in value} <= {0, 1}


def are_positions(found: Collection[str], listed: list[str], class_map: ClassMap) -> bool:
    """Whether the labels are indices into `labels.names`, rather than names themselves."""
    mapped, known = Renaming([], class_map), Renaming(listed, class_map)
    numbers = all(fold(name).isdecimal() or name in mapped for name in found)
    return numbers and not all(name in known for name in found)


def are_prefixed(tags: Collection[str]) -> bool:
    inside = [tag for tag in tags if tag.upper() != OUTSIDE]
    return 2 * sum(bool(PREFIXED_TAG.fullmatch(tag)) for tag in inside) >= max(len(inside), 1)


def listed_at(name: str, listed: Sequence[str]) -> str:
    position = fold(name)
    return listed[int(position)] if position.isdecimal() and int(position) < len(listed) else name


def map_by_name(class_map: ClassMap, listed: list[str]) -> dict[str, str | None]:
    """Replace the positions in `labels.map` by their names in `listed`."""

    def named(name: str) -> str:
        return name if name in listed else listed_at(name, listed)

    by_name = {named(old): new and named(new) for old, new in class_map.items()}
    if conflict := next(iter(map_conflicts(by_name, listed)), None):
        raise InputError(f"labels.map: {conflict}")
    return by_name


def as_number(value: RawLabel) -> float | None:
    try:
        number = float(value) if isinstance(value, str) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def natural_order(name: str) -> tuple[bool, float, str]:
    number = as_number(name)
    return number is None, number or 0, name
