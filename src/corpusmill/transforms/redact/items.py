"""An item that was found in a text, replacing it, and moving offsets across the replacement."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Kind = Literal["email", "phone", "card", "iban", "ip"]
Span = tuple[int, int]


class Item(NamedTuple):
    start: int
    end: int
    kind: Kind

    @property
    def marker(self) -> str:
        return f"[{self.kind.upper()}]"


def with_markers(text: str, items: Sequence[Item]) -> str:
    """Here and below, `items` are in order and do not overlap."""
    parts, end = [], 0
    for item in items:
        parts += [text[end : item.start], item.marker]
        end = item.end
    return "".join([*parts, text[end:]])


def span_in_redacted(span: Span, items: Sequence[Item]) -> Span:
    """Where a span of the original text is afterwards. It grows to hold whole markers."""
    return _moved(span, [item[:2] for item in items], _marker_spans(items))


def span_in_original(span: Span, items: Sequence[Item]) -> Span:
    """Where a span of the redacted text was before. It grows to hold whole items."""
    return _moved(span, _marker_spans(items), [item[:2] for item in items])


def _marker_spans(items: Sequence[Item]) -> list[Span]:
    spans, shift = [], 0
    for item in items:
        spans.append((item.start + shift, item.start + shift + len(item.marker)))
        shift += len(item.marker) - (item.end - item.start)
    return spans


def _moved(span: Span, before: Sequence[Span], after: Sequence[Span]) -> Span:
    start, end = new_start, new_end = span
    for (old_first, old_stop), (new_first, new_stop) in zip(before, after, strict=True):
        if start >= old_stop:
            new_start = new_stop + start - old_stop
        elif start >= old_first:
            new_start = new_first
        if end > old_first:
            new_end = new_stop + max(end - old_stop, 0)
    return new_start, new_end
