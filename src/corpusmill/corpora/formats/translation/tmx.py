"""TMX translation memories."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from corpusmill.corpora.formats.translation.xml import (
    XML_LANG,
    matching_codes,
    plain_code,
    segment_text,
    units,
)
from corpusmill.corpora.reader import RecordReader


class TmxReader(RecordReader):
    def records(self) -> Iterator[tuple[int, dict[str, str | None]]]:
        source, target = self._pair()
        for line, unit, _ in units(self, "tmx", {"tu"}, self.changed):
            variants = _variants(unit)
            if source not in variants or not (target in variants or self.request.verbatim):
                self.skipped["unit without both languages"] += 1
                continue
            props = {f"prop:{prop.get('type', 'prop')}": prop.text for prop in unit.findall("prop")}
            texts = [segment_text(variants.get(code)) for code in (source, target)]
            yield line, {"source": texts[0], "target": texts[1], "tuid": unit.get("tuid"), **props}

    def languages(self) -> tuple[str, list[str]]:
        """The header's source language, and all languages in use, for which it reads the file."""
        found: dict[str, None] = {}
        declared = ""
        for _, element, _ in units(self, "tmx", {"header", "tu"}, Counter()):
            if element.tag == "header":
                declared = element.get("srclang", "")
            found |= dict.fromkeys(_variants(element))
        return declared, list(found)

    def _pair(self) -> tuple[str, str]:
        declared, found = self.languages()
        if not found:
            return "", ""
        if languages := self.request.languages:
            sources = matching_codes(languages.source, found)
            targets = matching_codes(languages.target, found)
        else:
            sources = matching_codes(declared, found)
            targets = [code for code in found if code not in sources]
        if len(sources) != 1 or len(targets) != 1 or sources == targets:
            raise self.fault(
                None,
                f"the languages in this file are {', '.join(found)}. Name two of them in "
                "`languages: {source: ..., target: ...}`.",
            )
        return sources[0], targets[0]


def _variants(unit: Element) -> dict[str, Element | None]:
    """The first segment in each language. TMX 1.1 has `lang` for `xml:lang`."""
    segments: dict[str, Element | None] = {}
    for variant in unit.findall("tuv"):
        code = plain_code(variant.get(XML_LANG) or variant.get("lang", ""))
        segments.setdefault(code, variant.find("seg"))
    return segments
