"""What the values in a `label` column mean."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from corpusmill.errors import InputError, suggest

if TYPE_CHECKING:
    from corpusmill.recipe import Recipe
    from corpusmill.recipe.sections import Labels

RawLabel = str | list[str]
Kind = Literal["single", "multi", "regression"]


class SeenLabel(NamedTuple):
    """A distinct label of one split, and where it first stands."""

    value: RawLabel
    split: str
    file: str
    line: int


class LabelScheme(BaseModel, frozen=True):
    kind: Kind
    names: list[str]
    """The classes in id order; empty for regression."""
    separator: str = ","
    notation: Literal["name", "position", "vector"] = "name"
    """A file gives a class by name, by its position in `names`, or as a row of 0s and 1s."""

    @classmethod
    def infer(cls, settings: Labels, values: Sequence[RawLabel]) -> Self:
        """`values` are the distinct labels that the model may learn from."""
        kind = settings.kind or ("multi" if settings.separator else _obvious_kind(values))
        if kind == "regression":
            return cls(kind=kind, names=[])
        separator = settings.separator or ","
        if kind == "multi" and _are_vectors(values):
            names = settings.names or [str(position) for position in range(len(values[0]))]
            return cls(kind=kind, names=names, notation="vector")
        found = {part for value in values for part in _parts(value, kind, separator)}
        if settings.names is None:
            return cls(kind=kind, names=sorted(found, key=_natural_order), separator=separator)
        by_position = not found <= set(settings.names) and all(map(str.isdecimal, found))
        notation: Literal["name", "position"] = "position" if by_position else "name"
        return cls(kind=kind, names=settings.names, separator=separator, notation=notation)

    def read(self, value: RawLabel) -> str | list[str] | float:
        """A class name, sorted class names or a number. Raises InputError with the cure."""
        if self.kind == "regression":
            number = _number(value)
            if number is None:
                raise InputError(
                    f"The label {value!r} is not a number. Correct it, or set `labels.kind`."
                )
            return number
        if self.notation == "vector":
            if not _are_vectors([value]) or len(value) != len(self.names):
                raise InputError(f"The label {value!r} must be {len(self.names)} of 0 or 1.")
            return sorted(n for n, flag in zip(self.names, value, strict=True) if _number(flag))
        parts = [self._name(part) for part in _parts(value, self.kind, self.separator)]
        if self.kind == "multi":
            return sorted(set(parts))
        if len(parts) != 1:
            raise InputError(f"The label {value!r} is not one class. Set `labels.kind: multi`.")
        return parts[0]

    def rename(self, name: str) -> str | None:
        """The name that a class has in this scheme; None if the recipe drops it."""
        return name

    def trained_names(self, seen: Sequence[SeenLabel]) -> list[str]:
        """The classes that have training rows."""
        meanings = [self.read(label.value) for label in seen if label.split == "train"]
        found = {name for each in meanings for name in (each if isinstance(each, list) else [each])}
        return [name for name in self.names if name in found]

    def require_known(self, value: RawLabel) -> None:
        meaning = self.read(value)
        for name in meaning if isinstance(meaning, list) else [meaning]:
            if isinstance(name, str) and name not in self.names:
                raise InputError(
                    f"The label '{name}' is not in `labels.names`. {suggest(name, self.names)}"
                )

    def check(self, seen: Sequence[SeenLabel], *, closed: bool) -> None:
        """Raises InputError at the first label that cannot be read or, if `closed`, is unknown."""
        for label in seen:
            try:
                (self.require_known if closed else self.read)(label.value)
            except InputError as fault:
                raise InputError.at(label.file, label.line, str(fault)) from None

    def _name(self, part: str) -> str:
        if self.notation == "position" and part.isdecimal() and int(part) < len(self.names):
            return self.names[int(part)]
        return part


def head_classes(
    names: list[str],
    recipe: Recipe,
    base_config: Mapping[str, Any],
    head: str = "SequenceClassification",
) -> list[str]:
    """The class of each output. A base that is a classifier for these labels keeps its order."""
    theirs = classes_of(base_config, head)
    if not (names and theirs):
        return names
    if classes := under_our_names(theirs, names):
        return classes
    if not recipe.train and len(recipe.labels.names or ()) != len(theirs):
        raise InputError(
            f"With `train: false` the base answers with its own labels ({', '.join(theirs[:10])}), "
            f"but the data has {', '.join(names[:10])}. List the data's names in the base's order "
            "under `labels.names`."
        )
    return names


def classes_of(config: Mapping[str, Any], head: str = "SequenceClassification") -> list[str]:
    """The classes of a trained model in id order; none if it has no such head."""
    if not any(name.endswith(head) for name in config.get("architectures") or ()):
        return []
    by_id = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    return [str(by_id[number]) for number in sorted(by_id, key=int)]


def under_our_names(theirs: list[str], ours: list[str]) -> list[str] | None:
    """A model's classes, if they include all of ours by name, in any letter case or by position."""
    spelling = {name.casefold(): name for name in ours}
    respelt = [spelling.get(name.casefold(), name) for name in theirs]
    positions = [str(position) for position in range(len(theirs))]
    return next((each for each in (theirs, respelt, positions) if set(ours) <= set(each)), None)


def _obvious_kind(values: Sequence[RawLabel]) -> Kind:
    texts = {value.strip() for value in values if isinstance(value, str)}
    if any(isinstance(value, list) for value in values):
        return "multi"
    numbers = [number for text in texts if (number := _number(text)) is not None]
    # Mostly, not all: one "n/a" among scores is a fault to report, not a class.
    if 2 * len(numbers) > len(texts) and not all(number.is_integer() for number in numbers):
        return "regression"
    for separator in ",;|":
        for text in sorted(texts):
            if separator in text and any(part.strip() in texts for part in text.split(separator)):
                raise InputError(
                    f"The label '{text}' could be one class or several. Set `labels: "
                    f'{{kind: multi, separator: "{separator}"}}` or `labels: {{kind: single}}`. '
                    "If it is a number, write it with a decimal point."
                )
    return "single"


def _parts(value: RawLabel, kind: Kind, separator: str) -> list[str]:
    if isinstance(value, str):
        value = value.split(separator) if kind == "multi" else [value]
    return [part.strip() for part in value if part.strip()]


def _are_vectors(values: Sequence[RawLabel]) -> bool:
    return (
        all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values)
        and {_number(flag) for value in values for flag in value} <= {0, 1}
        and bool(values)
    )


def _number(value: RawLabel) -> float | None:
    try:
        number = float(value) if isinstance(value, str) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _natural_order(name: str) -> tuple[bool, float, str]:
    number = _number(name)
    return number is None, number or 0, name
