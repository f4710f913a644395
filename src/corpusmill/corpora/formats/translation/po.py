"""gettext PO catalogues."""

import codecs
import gettext
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polib

from corpusmill.corpora.opening.lines import numbered_lines
from corpusmill.corpora.reader import UNTRANSLATED, RecordReader

_BAD_SYNTAX = "this is not valid PO syntax. Check its keyword and quotes."


class PoReader(RecordReader):
    version = 2
    libraries = ("polib",)

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        catalogue = self._catalogue()
        singular, plural = _plural_forms(catalogue.metadata.get("Plural-Forms", ""))
        for entry in catalogue:
            if entry.obsolete or (entry.fuzzy and not self.request.verbatim):
                self.skipped["obsolete entry" if entry.obsolete else "fuzzy entry"] += 1
                continue
            pairs = [(entry.msgid, entry.msgstr)]
            if entry.msgid_plural:
                one, many = entry.msgstr_plural.get(singular), entry.msgstr_plural.get(plural)
                pairs = [(entry.msgid, one), (entry.msgid_plural, many)]
            for source, target in pairs:
                if target or self.request.verbatim:
                    record = {"source": source, "target": target, "msgctxt": entry.msgctxt}
                    yield max(entry.linenum, 1), record
                else:
                    self.skipped[UNTRANSLATED] += 1

    def _declared_encoding(self) -> str:
        content = b"".join(self.file.blocks())
        # polib would also find a charset in a message, so it is given only the header.
        header = re.search(rb'(?m)^msgid ""\s+msgstr\s+(".*"\s*)+', content)
        if not header or content.startswith(codecs.BOM_UTF8):
            return "utf-8"
        declared = str(polib.detect_encoding(header[0].decode("latin-1")))
        try:
            "".encode(declared)
        except LookupError:  # polib accepts any codec, such as hex.
            problem = f"charset={declared} is no text encoding. Correct it, or set `encoding`."
            raise self.fault(None, problem) from None
        # An editor that saves a file as UTF-8 leaves its header as it is.
        is_utf8 = content.decode(errors="ignore").encode() == content
        if is_utf8 and not content.isascii() and codecs.lookup(declared).name != "utf-8":
            raise self.fault(
                None,
                f"the header says charset={declared}, but the file looks like UTF-8. Correct the "
                "header, or set `encoding` (`--encoding` for init), probably to utf-8.",
            )
        return declared

    def _catalogue(self) -> polib.POFile:
        encoding = self.options.encoding or self._declared_encoding()
        # Given text and not a path, polib would also break lines at U+2028 and form feeds.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "catalogue.po"
            with copy.open("w", encoding="utf-8") as stream:
                for number, text in numbered_lines(self.file, encoding):
                    # polib takes the last character for the closing quote, whatever it is.
                    if text.lstrip().startswith(("msg", '"')) and not text.rstrip().endswith('"'):
                        raise self.fault(number, _BAD_SYNTAX)
                    stream.write(text + "\n")
            try:
                return polib.pofile(str(copy), encoding="utf-8")
            except OSError as error:
                line = re.search(r"\(line (\d+)\)", str(error))
                if line is None:
                    raise
                raise self.fault(int(line[1]), _BAD_SYNTAX) from None


def _plural_forms(header: str) -> tuple[int, int]:
    """The indices of the singular and the plural form. In Arabic they are 1 and 3, not 0 and 1."""
    try:
        form = gettext.c2py(header.partition("plural=")[2].partition(";")[0])
        return form(1), form(3)
    except (ValueError, ZeroDivisionError):
        return 0, 1
