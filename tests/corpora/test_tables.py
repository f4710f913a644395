"""CSV, TSV and workbooks."""

import csv
import io

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from corpusmill.utils.errors import InputError

ROWS = [("NA", "null"), ("007", "1e5"), ('He said "no", twice; really', "a"), ("two\nlines", "b")]
POSITIONS = {"text": 0, "label": 1}


def saved(rows=ROWS, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.txt"])
@pytest.mark.parametrize(
    "content",
    [
        saved(),
        "\ufeff" + saved(),
        saved().replace("\n", "\r\n"),
        saved().replace("\n", "\r"),
        saved().rstrip(),
        saved(delimiter=";"),
        saved(delimiter="\t"),
        saved(delimiter="|"),
        saved(delimiter="\t", quoting=csv.QUOTE_ALL),
        saved(header=(" TEXT", "Label ")),
        saved([(*row, "") for row in ROWS]),
        saved([row[::-1] for row in ROWS], header=("label", "text")),
        saved([ROWS[0], (), ("", ""), *ROWS[1:], (" ",)]),
        saved([*ROWS[:2], ("text", "label"), *ROWS[2:]]),
        "Export, March\n\n" + saved(delimiter=";"),
        "Export,\n" + saved(),
        "sep=;\n" + saved(delimiter=";"),
    ],
)
def test_a_table_gives_the_same_rows_however_it_is_saved(load, write, name, content):
    assert load("classify", write(name, content)).rows == ROWS


CELLS = st.text('ab ",;\t\n\u2028\x85\f', min_size=1, max_size=6).filter(str.strip)
TABLES = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6)


@given(rows=TABLES, delimiter=st.sampled_from(",;\t"))
def test_what_a_csv_writer_saves_is_read_exactly_or_refused(
    load, tmp_path_factory, rows, delimiter
):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_text(saved(rows, delimiter=delimiter))
    try:
        assert load("classify", path).rows == rows
    except InputError as error:
        assert delimiter == "\t" and "`quoting" in str(error)
        assert load("classify", path, quoting="csv").rows == rows


@given(texts=st.lists(st.text('ab" ', min_size=1, max_size=6).filter(str.strip), min_size=1))
def test_literal_quotes_are_read_exactly_or_refused(load, tmp_path_factory, texts):
    # A doubled quote inside a wrapped cell is the mark of a CSV writer.
    assume(not any('""' in text for text in texts))
    path = tmp_path_factory.mktemp("tsv") / "a.tsv"
    path.write_text("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    try:
        assert load("classify", path).rows == [(text, "x") for text in texts]
    except InputError as error:
        assert "`quoting" in str(error)


@pytest.mark.parametrize(
    ("cell", "text"), [('"say ""hi"""', 'say "hi"'), ('"Hi" he said', '"Hi" he said')]
)
def test_a_quote_late_in_a_big_file_still_decides(load, write, cell, text):
    path = write("a.tsv", "text\tlabel\n" + f"{'word ' * 50}\tx\n" * 6000 + f"{cell}\tx\n")
    assert load("classify", path).rows[-1] == (text, "x")


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.tsv", 'text\tlabel\na\tx\n"Hi"\tx\n', {}, "line 3: .*`quoting: none`"),
        ("a.tsv", 'text\tlabel\n"One\tx\ntwo"\ty\n', {}, "line 2: .*`quoting: none`"),
        ("a.csv", 'text,label\na,x\n"open,x\nb,y\n', {}, "line 3: .*`quoting: none`"),
        ("a.csv", 'text,label\n"a\nb",x\nc,d,x\n', {}, "line 4: this row has 3 .* header has 2"),
        ("a.tsv", "text\tlabel\na\tx\nb\n", {}, "line 3: this row has 1"),
        ("a.csv", "body,label\na,x\n", {}, "role 'text'. The columns are: 'body', 'label'"),
        ("a.csv", "body;tag\na;x\n", {"columns": {"text": "bdy"}}, "'bdy'.*'body', 'tag'"),
        ("a.csv", "Hello,x\nBye,y\n", {}, "`header: false`"),
        ("a.csv", "Hello,x\nBye,y\n", {"columns": POSITIONS}, "line 1: .*names or data"),
        ("a.csv", "a,x\n", {"columns": {"text": 0, "label": 2}, "header": False}, "no column 2"),
        ("a.csv", "text,text,label\na,b,x\n", {}, "2 columns are called 'text'"),
        ("a.csv", "a;1,5\nb;2,5\n", {"columns": POSITIONS}, "Set `delimiter`"),
        ("a.csv", "text,label\na,x\n", {"columns": {"source": 0}}, "no role 'source'"),
        ("a.csv", "text,label\na,x\n ,y\n", {"empty": "error"}, "line 3: 'text' is empty"),
        ("a.csv", "text,label\na,x\né,y\n".encode("cp1252"), {}, "line 3: .*`encoding`"),
        ("a.csv", "text,label\n".encode("utf-16-le"), {}, "line 1: .*`encoding`"),
        ("a.xlsx", "text,label\n", {}, "not a readable workbook"),
    ],
)
def test_a_bad_table_is_refused_with_a_hint(load, write, name, content, options, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load("classify", write(name, content), **options)


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("Hello,x\nBye,y\n", False),
        ("Hello,x\nBye,y\nHi,x\n", None),
        ("Hello,1\nBye,2\n", None),
        ("sentence,score\nHello,1\nBye,2\n", None),
        ("Text,class\nHello,x\nBye,y\n", None),
        ("My export\nsentence,class\nHello,x\nBye,y\n", True),
    ],
)
def test_with_positions_the_first_row_of_data_is_the_first_row(load, write, content, header):
    found = load("classify", write("a.csv", content), columns=POSITIONS, header=header)
    assert [text for text, _ in found.rows[:2]] == ["Hello", "Bye"]


def test_data_is_not_taken_for_a_header_under_a_title(load, write):
    with pytest.raises(InputError, match="The columns are: 'body', 'kind'"):
        load("text", write("a.csv", "body,kind\nHello,text\nBye,text\n"))
    indexed = write("b.csv", ",body\n0,Hello\n1,Bye\n")
    assert load("text", indexed, columns={"text": 1}, header=True).rows == [("Hello",), ("Bye",)]


def test_what_is_left_out_is_counted_and_lines_stay_true(load, write):
    path = write("a.csv", 'Title\ntext,label\n"a\nb",x\n\n,y\nc,\ntext,label\nd,z\n')
    found = load("classify", path)
    assert found.lines == [3, 9]
    reasons = ["line above the header", "blank row", "empty text", "empty label", "repeated header"]
    assert found.skipped == dict.fromkeys(reasons, 1)
    assert load("classify", path, empty="keep").lines == [3, 6, 7, 9]


def test_a_space_after_each_comma_is_no_part_of_the_cells(load, write):
    path = write("a.csv", 'label, text\nx, "a, b"\ny, c\n')
    assert load("classify", path).rows == [("a, b", "x"), ("c", "y")]
    assert load("classify", write("b.csv", "label,text\ny, c\n")).rows == [(" c", "y")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_stated_encoding_is_used(load, write, encoding):
    path = write("a.csv", "text,label\r\ncafé,x\r\n".encode(encoding))
    assert load("classify", path, encoding=encoding).rows == [("café", "x")]


def test_a_column_given_to_one_role_does_not_play_another(load, write):
    path = write("a.csv", "text_pair,label\na,x\n")
    found = load("classify", path, columns={"text": "text_pair"})
    assert found.records == [{"text": "a", "label": "x"}]


def test_rows_are_grouped_by_a_column_or_a_role(load, write):
    path = write("a.csv", "User,body,label\n7,a,x\n")
    for name, key in [("user", "7"), ("text", "a")]:
        found = load("classify", path, columns={"text": "body"}, group_by=name)
        assert found.records == [{"text": "a", "label": "x", "_group": key}]
    with pytest.raises(InputError, match=r"`holdout\.group_by` names 'author'"):
        load("classify", path, columns={"text": "body"}, group_by="author")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(load, tmp_path):
    rows = [["Export"], [], ["Text", "Label"], ["007", 1], [12.0, 0.5], ["b", True], ["c"]]
    found = load("classify", workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Data=rows))
    assert found.rows == [("007", "1"), ("12", "0.5"), ("b", "true")]
    assert found.lines == [4, 5, 6]
    assert found.skipped == {"line above the header": 1, "blank row": 1, "empty label": 1}


def test_several_sheets_that_fit_need_a_choice(load, tmp_path):
    header = ["text", "label"]
    path = workbook(tmp_path / "a.xlsx", One=[header, ["a", "x"]], Two=[header, ["b", "y"]])
    with pytest.raises(InputError, match="Set `sheet` to one of: One, Two"):
        load("classify", path)
    assert load("classify", path, sheet="Two").rows == [("b", "y")]
