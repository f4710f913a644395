"""Whatever a format's usual writer saves is read back exactly, however the file is packed."""

import bz2
import csv
import gzip
import io
import json
import lzma
from xml.etree import ElementTree

import openpyxl
import polib
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

# What readers trip over: quotes, separators, markup, escapes, numbers and Unicode's line breaks.
AWKWARD = [*"aéß字🙂 \"',;|\\<>&#={}\u2028\x85", "NA", "007", "1e5"]
LINES = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=6).map("".join).filter(str.strip)
TEXTS = st.lists(LINES, min_size=1, max_size=2).map("\n".join)
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACKINGS = st.tuples(st.sampled_from(list(PACKERS)), st.booleans(), st.booleans())
ROLES = ("source", "target")


def pairs_of(texts):
    return st.lists(st.tuples(texts, texts), min_size=1, max_size=5)


def records(rows):
    return [dict(zip(ROLES, row, strict=True)) for row in rows]


def as_csv(rows):
    csv.writer(out := io.StringIO(), lineterminator="\n").writerows([ROLES, *rows])
    return out.getvalue()


def as_json(rows):
    return json.dumps(records(rows), indent=1, ensure_ascii=False)


def as_jsonl(rows):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records(rows))


def as_po(rows):
    catalogue = polib.POFile(wrapwidth=0)
    catalogue.extend(polib.POEntry(msgid=source, msgstr=target) for source, target in rows)
    return str(catalogue)


def as_tmx(rows):
    body = ElementTree.SubElement(top := ElementTree.Element("tmx"), "body")
    for row in rows:
        unit = ElementTree.SubElement(body, "tu")
        for language, text in zip(("en", "de"), row, strict=True):
            side = ElementTree.SubElement(unit, "tuv", {"xml:lang": language})
            ElementTree.SubElement(side, "seg").text = text
    return ElementTree.tostring(top, encoding="unicode")


def as_xliff(rows):
    top = ElementTree.Element("xliff", version="1.2")
    file = ElementTree.SubElement(top, "file", {"source-language": "en", "target-language": "de"})
    for number, record in enumerate(records(rows)):
        unit = ElementTree.SubElement(file, "trans-unit", id=str(number))
        for role, text in record.items():
            ElementTree.SubElement(unit, role).text = text
    return ElementTree.tostring(top, encoding="unicode")


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(records(rows)), out := io.BytesIO(), row_group_size=2)
    return out.getvalue()


def as_xlsx(rows):
    workbook = openpyxl.Workbook()
    for number, row in enumerate([ROLES, *rows], start=1):
        for column, text in enumerate(row, start=1):
            workbook.active.cell(number, column, text).data_type = "s"
    workbook.save(out := io.BytesIO())
    return out.getvalue()


WRITERS = (as_csv, as_json, as_jsonl, as_po, as_tmx, as_xliff, as_parquet, as_xlsx)


def saved(folder, name, content, packing):
    suffix, with_bom, from_windows = packing
    if isinstance(content, str):
        content = ("\ufeff" * with_bom + content.replace("\n", "\r" * from_windows + "\n")).encode()
    (path := folder / f"{name}{suffix}").write_bytes(PACKERS[suffix](content))
    return path


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
@given(rows=pairs_of(TEXTS), packing=PACKINGS)
def test_pairs_come_back_as_they_were_saved(load, tmp_path_factory, writer, rows, packing):
    name = writer.__name__.replace("as_", "pairs.")
    found = load(
        "seq2seq",
        saved(tmp_path_factory.mktemp("pairs"), name, writer(rows), packing),
        languages=("en", "de"),
    )
    assert (found.rows, found.skipped) == (rows, {})


@given(rows=pairs_of(LINES), packings=st.tuples(PACKINGS, PACKINGS))
def test_aligned_lines_stay_aligned(load, tmp_path_factory, rows, packings):
    folder = tmp_path_factory.mktemp("aligned")
    files = {
        role: saved(folder, role, "\n".join(lines) + "\n", packing)
        for role, lines, packing in zip(ROLES, zip(*rows, strict=True), packings, strict=True)
    }
    found = load("seq2seq", files)
    assert (found.rows, found.lines) == (rows, list(range(1, len(rows) + 1)))


WORDS = st.sampled_from([word for word in AWKWARD if word.strip()])
TAGGED = st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-x", "I-x"])), min_size=1, max_size=4)


@given(
    sentences=st.lists(TAGGED, min_size=1, max_size=4), gap=st.sampled_from("\t "), packing=PACKINGS
)
def test_conll_keeps_each_word_with_its_tag(load, tmp_path_factory, sentences, gap, packing):
    text = "\n".join("".join(f"{word}{gap}{tag}\n" for word, tag in each) for each in sentences)
    found = load("tag", saved(tmp_path_factory.mktemp("conll"), "a.conll", text, packing))
    assert [list(zip(*row, strict=True)) for row in found.rows] == sentences
