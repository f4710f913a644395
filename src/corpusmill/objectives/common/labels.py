"""What the values in a `label` column mean."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from corpusmill.config.class_names import Renaming, fold, usual_spellings, with_several_spellings
from corpusmill.config.sections import Labels
from corpusmill.data.roles import place
from corpusmill.objectives.common import label_values
from corpusmill.objectives.common.label_values import NO_LABEL, Kind, RawLabel, as_number
from corpusmill.objectives.common.tag_schemes import OUTSIDE, are_prefixed, is_standard, split_tag
from corpusmill.utils.errors import InputError, suggest

Notation = Literal["name", "position", "vector"]


class SeenLabel(NamedTuple):
    """A distinct label of one split, and where it first occurs."""

    value: RawLabel
    split: str
    file: str
    line: int
    unit: str = "line"
    """What `line` counts, such as the rows of a Parquet file."""
    id: str | None = None

    def fault(self, problem: str) -> InputError:
        return InputError(f"{self.file}, {place(self.unit, self.line, self.id)}: {problem}")


def without_test_labels(seen: Sequence[SeenLabel]) -> Sequence[SeenLabel]:
    """The labels to infer a task config from, so that editing the test set retrains nothing."""
    return [label for label in seen if label.split != "test"] or seen


class LabelScheme(BaseModel, frozen=True):
    """Reads raw labels, and applies `labels.map` to them."""

    kind: Kind
    names: list[str]
    """The classes in id order; empty for regression."""
    separator: str = ","
    notation: Notation = "name"
    """A file gives a class by name, by its position, or as a row of 0s and 1s."""
    map: dict[str, str | None] = {}
    """`labels.map`. With prefixed tags it holds entity types."""
    positions: list[str] | None = None
    """The classes that positions refer to, if the map makes them differ from `names`."""
    tags: Literal["plain", "prefixed"] | None = None
    """Set if the labels are the tags of tokens."""
    decimal_comma: bool = False
    """Whether a score such as "1,250" has a decimal comma, as others show."""
    minus_one_is_no_label: bool = False
    """Set for class ids that the recipe does not list, whether or not -1 occurs."""

    @classmethod
    def infer(
        cls,
        settings: Labels,
        values: Sequence[RawLabel],
        *,
        rows: Sequence[int] | None = None,
        tags: bool = False,
    ) -> Self:
        """`values` are the distinct labels that the model may learn from; `rows` counts each."""
        class_map = settings.map or {}
        kind = "single" if tags else label_values.kind_of(settings, values)
        if kind == "regression":
            comma = label_values.has_decimal_commas(values)
            return cls(kind=kind, names=[], map=class_map, decimal_comma=comma)
        separator, listed = settings.separator or ",", settings.names
        found: Counter[str] = Counter()
        for value, count in zip(values, rows or [1] * len(values), strict=True):
            found.update(dict.fromkeys(label_values.split_label(value, kind, separator), count))
        notation: Notation = "name"
        if kind == "multi" and label_values.are_vectors(values):
            notation, listed = "vector", listed or [str(n) for n in range(len(values[0]))]
        elif listed and label_values.are_positions(found, listed, class_map):
            notation = "position"
        if listed and notation != "name":
            class_map = label_values.map_by_name(class_map, listed)
        common: dict[str, Any] = {"kind": kind, "separator": separator, "map": class_map}
        if tags:
            common["tags"] = "prefixed" if are_prefixed(listed or found) else "plain"
        is_undecided = not (tags or listed or NO_LABEL in Renaming([], class_map))
        if kind == "single" and is_undecided and label_values.minus_one_means_no_label(found):
            common["minus_one_is_no_label"] = True
            found = Counter({name: n for name, n in found.items() if fold(name) != NO_LABEL})
        names = cls(names=with_several_spellings(listed or []), **common)._classes(listed, found)
        positions = listed if notation != "name" and names != listed else None
        return cls(names=names, notation=notation, positions=positions, **common)

    def read(self, value: RawLabel) -> str | list[str] | float:
        """A class name, sorted class names or a number. Raises InputError if it is none of these.

        The map is applied. A row's only class keeps its name if it is dropped: see `rewrite`.
        """
        if self.kind == "regression":
            text = label_values.only_item(value)
            score = self.rename(text) or text
            return label_values.as_score(score, decimal_comma=self.decimal_comma)
        if self.notation == "vector":
            size = len(self.positions or self.names)
            if not label_values.are_vectors([value]) or len(value) != size:
                raise InputError(f"The label {value!r} must be {size} of 0 or 1.")
        given = self._given(value)
        if self.kind == "multi":
            return sorted(set(filter(None, (self.rename(name) for name in given))))
        if len(given) != 1:
            raise InputError(f"The label {value!r} is not one class. Set `labels.kind: multi`.")
        return self.rename(given[0]) or (OUTSIDE if self.tags else given[0])

    def is_missing(self, value: RawLabel) -> bool:
        """Whether a row has no label where it needs one, and so is left out."""
        if self.kind == "multi" or self.tags:
            return False
        is_minus_one = fold(label_values.only_item(value)) == NO_LABEL
        return value == [] or (is_minus_one and self.minus_one_is_no_label)

    def rename(self, name: str) -> str | None:
        """The name that a class or a tag has in this scheme; None if the recipe drops it."""
        prefix, bare = self._split(name if name in self._renaming else self._at_position(name))
        renamed = self._renaming(bare)
        if renamed is None or (prefix and renamed == OUTSIDE):
            return None
        return prefix + renamed

    def is_respelling(self, old: str, new: str | None) -> bool:
        """Whether a new name only writes the old one in another way, as B-PER does B_per."""
        return new is not None and fold("".join(self._split(old))) == fold(new)

    def knows_type(self, name: str) -> bool:
        """Whether this is one of the entity types, or a key of the map."""
        return name in self._renaming

    def renamed_in(self, value: RawLabel) -> list[tuple[str, str | None]]:
        """The classes of a label that get another name, each with that name."""
        as_written = self.kind == "single" and self.notation == "name" and isinstance(value, str)
        given = [str(value)] if as_written else dict.fromkeys(self._given(value))
        pairs = [(name, self.rename(name)) for name in given if name.strip()]
        return [(old, new) for old, new in pairs if new != old]

    def rewrite(self, value: RawLabel) -> RawLabel | None:
        """A label as it is written to the prepared rows; None if its row is dropped.

        Positions and vectors stay as they are, since a new name has no position.
        """
        if self.is_missing(value):
            return None
        if not self.renamed_in(value):
            return value
        renamed = (self.rename(name) for name in self._given(value))
        names = list(dict.fromkeys(filter(None, renamed)))
        if not (names or self.tags or self.kind == "multi"):
            return None
        if self.notation != "name":
            return value
        if self.tags:
            return names[0] if names else OUTSIDE
        return self.separator.join(names) if isinstance(value, str) else names

    def trained_names(self, seen: Sequence[SeenLabel]) -> list[str]:
        """The classes that have training rows."""
        found = {n for label in seen if label.split == "train" for n in self._names_in(label.value)}
        return [name for name in self.names if name in found]

    def check(self, seen: Sequence[SeenLabel], *, closed: bool) -> None:
        """Raises InputError at the first label that cannot be read or, if `closed`, is unknown."""
        known = set(self.names)
        for label in seen:
            try:
                unknown = [name for name in self._names_in(label.value) if name not in known]
            except InputError as error:
                raise label.fault(str(error)) from None
            # Preparation saw more rows than this scheme, and did not take -1 for no label.
            if self.is_missing(label.value):
                raise label.fault(label_values.CLASS_OR_NO_LABEL)
            if closed and unknown:
                problem = f"The label '{unknown[0]}' is not in `labels.names`. "
                if fold(unknown[0]) == NO_LABEL:
                    problem += "If it means no label, set `labels: {map: {-1: null}}`."
                else:
                    problem += suggest(unknown[0], self.names)
                raise label.fault(problem)

    def _names_in(self, value: RawLabel) -> list[str]:
        label = self.read(value)
        if isinstance(label, float):
            return []
        return label if isinstance(label, list) else [label]

    @cached_property
    def _renaming(self) -> Renaming:
        outside = [OUTSIDE] if self.tags == "prefixed" else []
        return Renaming([*(self._split(name)[1] for name in self.names), *outside], self.map)

    def _split(self, name: str) -> tuple[str, str]:
        """A tag's prefix and entity type. Any other name has no prefix."""
        return split_tag(name) if self.tags == "prefixed" else ("", name)

    def _given(self, value: RawLabel) -> list[str]:
        """The classes of a label before the map."""
        if self.notation == "vector":
            flags = zip(self.positions or self.names, value, strict=False)
            return [name for name, flag in flags if as_number(flag)]
        names = label_values.split_label(value, self.kind, self.separator)
        return [self._at_position(name) for name in names]

    def _at_position(self, name: str) -> str:
        listed = self.positions or self.names
        return name if self.notation == "name" else label_values.listed_at(name, listed)

    def _classes(self, listed: list[str] | None, found: Mapping[str, int]) -> list[str]:
        """The listed classes, or else those that were found, after the map."""
        self._check_map(listed or list(found))
        rows: Counter[str] = Counter()
        for name in listed or found:
            rows[self.rename(name) or (OUTSIDE if self.tags else "")] += found.get(name, 0)
        del rows[""]
        if listed:
            return list(rows)
        # Spellings are unified by entity type, so that B-PER and I-per agree.
        by_type: Counter[str] = Counter()
        for name, count in rows.items():
            by_type[self._split(name)[1]] += count
        spelling = Renaming(usual_spellings(by_type), {})
        names = {prefix + str(spelling(bare)) for prefix, bare in map(self._split, rows)}
        return sorted(names, key=label_values.natural_order)

    def _check_map(self, given: list[str]) -> None:
        for name in (*self.map, *filter(None, self.map.values())):
            # A type such as E_MAIL only looks like a tag.
            if self._split(name)[0] and (is_standard(name) or name in given):
                raise InputError(
                    f"labels.map: '{name}' is a tag. Name its entity type, "
                    f"'{self._split(name)[1]}', which stands for all of its tags."
                )
        for name in filter(None, self.map.values()):
            if self.kind == "multi" and self.separator in name:
                raise InputError(
                    f"labels.map: '{name}' holds the separator '{self.separator}', so it would "
                    "be read as several classes. Choose another name."
                )
