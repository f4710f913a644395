"""XLIFF 1.2 and 2.x."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from corpusmill.corpora.formats.translation.xml import (
    matching_codes,
    plain_code,
    segment_text,
    units,
)
from corpusmill.corpora.reader import UNTRANSLATED, RecordReader
from corpusmill.utils.errors import InputError

_UNFINISHED = ("new", "needs-translation")


class XliffReader(RecordReader):
    version = 2

    def records(self) -> Iterator[tuple[int, dict[str, str | None]]]:
        pairs: dict[tuple[str, str], tuple[str, str] | None] = {}
        for line, unit, ancestors in units(self, "xliff", {"trans-unit", "unit"}, self.changed):
            inherited = {k: v for element in (*ancestors, unit) for k, v in element.items()}
            pair = (
                plain_code(inherited.get("source-language") or inherited.get("srcLang", "")),
                plain_code(inherited.get("target-language") or inherited.get("trgLang", "")),
            )
            if pair not in pairs:
                pairs[pair] = self._direction(pair)
                if sum(map(bool, pairs.values())) > 1:
                    raise self._languages_error(line, pairs)
            for segment in _segments(unit):
                direction = pairs[pair]
                if direction is None:
                    self.skipped["unit in other languages"] += 1
                elif inherited.get("translate") == "no":
                    self.skipped["entry marked as not to translate"] += 1
                elif not (_is_translated(segment) or self.request.verbatim):
                    self.skipped[UNTRANSLATED] += 1
                else:
                    source, target = (segment_text(segment.find(side)) for side in direction)
                    origin = {"id": unit.get("id"), "original": inherited.get("original")}
                    yield line, {"source": source, "target": target, **origin}
        if pairs and not any(pairs.values()):
            raise self._languages_error(None, pairs)

    def _direction(self, pair: tuple[str, str]) -> tuple[str, str] | None:
        """The elements that give our source and target; None for a pair that is not wanted."""
        languages = self.request.languages
        if languages is None or not all(pair):
            return "source", "target"
        sources = matching_codes(languages.source, pair)
        targets = matching_codes(languages.target, pair)
        if pair[0] in sources and pair[1] in targets:
            return "source", "target"
        return ("target", "source") if pair[1] in sources and pair[0] in targets else None

    def _languages_error(self, line: int | None, pairs: Iterable[tuple[str, str]]) -> InputError:
        return self.fault(
            line,
            f"this file translates {', '.join(' to '.join(pair) for pair in pairs)}. Choose one "
            "pair with `languages: {source: ..., target: ...}`, or save each in its own file.",
        )


def _segments(unit: Element) -> list[Element]:
    """The parts of a unit that are rows. One of version 1.2 is split if it is half translated."""
    if segments := unit.findall("segment"):
        return segments
    targets = _marked_segments(unit.find("target"))
    for mark, source in _marked_segments(unit.find("seg-source")).items():
        segment = Element("segment")
        segment.append(_renamed(source, "source"))
        if mark in targets:
            segment.append(_renamed(targets[mark], "target"))
        segments.append(segment)
    # Segments without text, such as those with only formatting codes, need no translation.
    segments = [each for each in segments if segment_text(each.find("source")).strip()]
    target = unit.find("target")
    if target is None or not targets or all(map(_is_translated, segments)):
        return [unit]
    for translation in (found for segment in segments for found in segment.findall("target")):
        translation.set("state", target.get("state", ""))
    return segments


def _marked_segments(side: Element | None) -> dict[str | None, Element]:
    marks = () if side is None else side.iter("mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _renamed(mark: Element, tag: str) -> Element:
    element = Element(tag)
    element.text = mark.text
    element.extend(mark)
    return element


def _is_translated(segment: Element) -> bool:
    target = segment.find("target")
    if target is None or target.get("state") in _UNFINISHED:
        return False
    return bool(segment_text(target).strip())
