"""Finding all items in a text, or in a sentence that was split into words."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache, partial

from corpusmill.transforms.redact import addresses, numbers
from corpusmill.transforms.redact.items import Item, Kind, with_markers

# Every item has one of these, so most sentences need no closer look.
_TELLTALE = re.compile(r"@|[0-9][^0-9]*+[0-9]|::")
# Replacing one item can expose the edge of another that touches it.
_MAX_PASSES = 8
_JOINING = frozenset(".-_@+%:/'")


def find_items(text: str, regions: Sequence[str]) -> list[Item]:
    """The items, in order. There are none in the text that has markers in their place."""
    if not text.isascii():
        text = text.translate(_ascii_forms())
    # The surest kinds come first, since an IBAN's digits may also pass for a card or a phone.
    finders = (
        addresses.emails,
        numbers.ibans,
        addresses.ipv6_addresses,
        addresses.ipv4_addresses,
        numbers.cards,
        partial(numbers.phones, regions=regions),
    )
    items: list[Item] = []
    for _ in range(_MAX_PASSES):
        known = len(items)
        for finder in finders:
            if not _TELLTALE.search(text):
                break
            if found := list(finder(text)):
                items += found
                text = _blanked(text, found)
        if len(items) == known:
            break
    return sorted(items)


def _blanked(text: str, items: Sequence[Item]) -> str:
    """Hide the items and keep all offsets. No pattern reads across a NUL, or across a marker."""
    parts, end = [], 0
    for item in items:
        parts += [text[end : item.start], "\0" * (item.end - item.start)]
        end = item.end
    return "".join([*parts, text[end:]])


@cache
def _ascii_forms() -> dict[int, str]:
    """One ASCII character for each other digit, space, dash, apostrophe and wide form."""
    forms = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    forms |= {ord("\N{RIGHT SINGLE QUOTATION MARK}"): "'", ord("\N{ZERO WIDTH SPACE}"): " "}
    for code in range(0x80, 0x10000):
        category = unicodedata.category(chr(code))
        if category == "Nd":
            forms[code] = str(unicodedata.digit(chr(code)))
        elif category in ("Zs", "Pd"):
            forms[code] = " " if category == "Zs" else "-"
    return forms


def redact_words(words: Sequence[str], regions: Sequence[str]) -> tuple[list[str], list[Kind]]:
    """The words, with a marker in each that an item covers, and the kind of each item.

    Their number stays the same, so each keeps its tag, and its place in the user's sentence.
    """
    words = list(words)
    kinds: list[Kind] = []
    for _ in range(_MAX_PASSES):
        known = len(kinds)
        # A tokenizer may have split an address at each of its punctuation marks.
        if not _JOINING.isdisjoint(words):
            kinds += _replace_in_words(words, _spaces_as_written(words), regions)
        kinds += _replace_in_words(words, [" "] * len(words), regions)
        if len(kinds) == known:
            break
    return words, kinds


def _spaces_as_written(words: Sequence[str]) -> list[str]:
    """A guess at what followed each word before the sentence was split."""
    spaces: list[str] = []
    dots_in_domain: int | None = None
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word == "@":
            dots_in_domain = 0
        elif word == "." and dots_in_domain is not None:
            dots_in_domain += 1
        starts_sentence = word == "." and (dots_in_domain or 0) > 1 and following.istitle()
        is_joined = (word in _JOINING or following in _JOINING) and not starts_sentence
        # A plus starts a phone number, unless an @ follows soon, as in "jo + news @".
        if following == "+" and "@" not in words[len(spaces) : len(spaces) + 6]:
            is_joined = False
        spaces.append("" if is_joined else " ")
        if not is_joined:
            dots_in_domain = None
    return spaces


def _replace_in_words(words: list[str], spaces: list[str], regions: Sequence[str]) -> list[Kind]:
    starts, ends, at = [], [], 0
    for word, space in zip(words, spaces, strict=True):
        starts.append(at)
        ends.append(at + len(word))
        at += len(word) + len(space)
    items = find_items("".join(map(str.__add__, words, spaces)), regions)
    by_word: dict[int, list[Item]] = {}
    for start, end, kind in items:
        for number in range(bisect_right(ends, start), bisect_left(starts, end)):
            first = starts[number]
            part = Item(max(start - first, 0), min(end, ends[number]) - first, kind)
            by_word.setdefault(number, []).append(part)
    for number, parts in by_word.items():
        words[number] = with_markers(words[number], parts)
    return [item.kind for item in items]
