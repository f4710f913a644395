"""`holdout.by_time`."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from workshop import job_of, write_csv, write_recipe

from corpusmill.corpora.converting.dates import read_dates
from corpusmill.corpora.converting.values import RowError
from corpusmill.data import shards
from corpusmill.data.prepared import PreparedData
from corpusmill.preprocessing import time_holdout
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.utils.errors import InputError

HEADER = ("text", "label", "day", "customer")
DAYS = [date(2026, 1, 1) + timedelta(days) for days in range(100)]


def prepared(folder, rows, *overrides, train="rows.csv", **holdout):
    """Each split's texts, and the report. A row is (text, date) or (text, date, customer)."""
    if rows is not None:
        write_csv(folder / "rows.csv", [(r[0], "a", r[1], r[-1]) for r in rows], HEADER)
    settings = {"by_time": "day", "valid": 0.1, "test": 0.1, **holdout}
    data = {"things": {"train": train}}
    job = job_of(
        write_recipe(folder, task="text-classification", data=data, holdout=settings), *overrides
    )
    artifact = run_until(job, "transform")["transform"]
    splits = {
        split: sorted(
            text
            for shard in PreparedData(artifact).shards(split)
            for text in shards.read_shard(shard.path)["text"].to_pylist()
        )
        for split in ("train", "valid", "test")
    }
    return splits, DataReport(job, artifact)


def texts(*span):
    return [f"row {number:03}" for number in range(*span)]


NEWEST = {"train": texts(80), "valid": texts(80, 90), "test": texts(90, 100)}


def parsed(text):
    [readings] = read_dates(pa.array([text]), pa.array([True]), "day").to_pylist()
    return datetime.fromtimestamp((readings["day_first"] or readings["month_first"]) / 1e6, UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-31T18:00:00Z", "2026-12-31 18:00", "2026-12-31T19:00:00.000+01:00"),
        *(
            "2026/12/31 18:00",
            "2026-12-31 18:00:00 UTC",
            "2026-12-31 13:00 EST",
            "20261231T180000Z",
        ),
        *("31.12.2026 18:00", "12/31/2026 6:00 PM", "31-12-26, 18:00", " 31. 12. 2026 18:00 "),
        *("31 Dec 2026 18:00", "December 31st, 2026 at 6pm", "Thu, 31 Dec 2026 19:00:00 +0100"),
        "Thu Dec 31 2026 19:00:00 GMT+0100 (Central European Standard Time)",
        *("31-DEC-26 18:00", "31. Dezember 2026 18:00", "18:00 31/12/2026", "20261231180000"),
        *("1798740000", "1798740000000", "1798740000000000000", "1.79874e+09", "46387.75"),
        *("46387,75", "Thu 31/12/2026 18:00", "Donnerstag, 31.12.2026 18:00 Uhr"),
        *("31.12.2026 18.00", "31-DEC-26 06.00.00.000000 PM", "12/31/26 6:00\u202fPM"),
        *(
            "01.01.2027 02:00 SGT",
            "31 Dec 2026 23:30 IST",
            "31.12.2026 19:00 MEZ",
            "2026-12-31 13:00 America/New_York",
        ),
        *("2026-12-31T19:00+01:00[Europe/Berlin]", "31/Dec/2026:18:00:00 +0000"),
    ],
)
def test_spellings_of_one_moment(text):
    assert parsed(text) == datetime(2026, 12, 31, 18, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "yesterday",
        "N/A",
        "10:30",
        "3 March",
        "7",
        "0",
        "31.02.2026",
        "2026-13-01",
        "03/04",
        "3,4,2026",
        "2026-12-31 18:00 XYZ",
        "2026-12-31 18:00 Europe/Nowhere",
        "13/01/2026 - 14/01/2026",
    ],
)
def test_what_is_no_date(text):
    with pytest.raises(RowError, match="needs a date in every row"):
        parsed(text)


@pytest.mark.parametrize(
    "spellings",
    [["%F"], ["%d/%m/%Y"], ["%m/%d/%y"], ["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"]],
)
def test_the_newest_rows_are_held_out(tmp_path, spellings):
    rows = [
        (f"row {n:03}", day.strftime(spellings[n % len(spellings)])) for n, day in enumerate(DAYS)
    ]
    splits, report = prepared(tmp_path, random.Random(0).sample(rows, len(rows)))
    assert splits == NEWEST
    assert [row[1:] for row in report.overview()[1].rows] == [
        ["train", "2026-01-01", "2026-03-21"],
        ["valid", "2026-03-22", "2026-03-31"],
        ["test", "2026-04-01", "2026-04-10"],
    ]
    assert "2026-04-10" in report.html() and not report.warnings()


def test_typed_dates(tmp_path):
    times = [datetime(day.year, day.month, day.day) for day in DAYS]
    columns = {"text": texts(100), "label": ["a"] * 100}
    for kind in (pa.date32(), pa.timestamp("ns", "Asia/Tokyo")):
        pq.write_table(pa.table({**columns, "day": pa.array(times).cast(kind)}), tmp_path / "a.pq")
        assert prepared(tmp_path, None, train="a.pq")[0] == NEWEST
    workbook = openpyxl.Workbook()
    for row in [HEADER[:3], *zip(*columns.values(), times, strict=True)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert prepared(tmp_path, None, train="a.xlsx")[0] == NEWEST


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/01/2026", "03/04/2026", "31.12.2026"], "line 3: .* 3 April 2026 or 4 March 2026"),
        (["13/01/2026", "01/13/2026", "03/04/2026"], "line 4: .* in .*line 2 and in .*line 3"),
        (["26-12-30", "26-12-31", "26-11-02"], "line 2: .* two digits"),
        (["2026-01-01", "", "2026-01-02"], "line 3: 'day' is empty"),
        (["2026-01-01", "soon", "2026-01-02"], "line 3: 'day' holds 'soon'"),
    ],
)
def test_dates_that_cannot_be_trusted(tmp_path, dates, message):
    with pytest.raises(InputError, match=f"rows.csv, {message}"):
        prepared(tmp_path, list(zip(texts(60), dates * 20, strict=True)))


def test_two_digit_years_first_in_a_file_for_each_day(tmp_path):
    for day in ("26-12-30", "26-12-31", "27-01-01"):
        write_csv(tmp_path / f"{day}.csv", [(f"{day} {n}", "a", day, "") for n in range(9)], HEADER)
    with pytest.raises(InputError, match="26 December 2030 or 30 December 2026"):
        prepared(tmp_path, None, train="*.csv")


def test_dates_that_a_spreadsheet_has_swapped(tmp_path):
    cells = [f"{day:%d/%m/%Y}" if day.day > 12 else f"{day:%Y-%d-%m} 09:30" for day in DAYS]
    with pytest.raises(InputError, match=r"line 14: .* a spreadsheet has swapped"):
        prepared(tmp_path, list(zip(texts(100), cells, strict=True)))
    cells = [f"{day:%d/%m/%Y}" if day > date(2026, 3, 12) else str(day) for day in DAYS[:90]]
    splits, _ = prepared(tmp_path, list(zip(texts(90), cells, strict=True)))
    assert splits["test"] == texts(81, 90)


def test_the_last_shard_and_other_files_decide_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 12)
    rows = [(f"row {n:03}", "a", f"{day:%m/%d/%Y}", "") for n, day in enumerate(DAYS)]
    write_csv(tmp_path / "1.csv", rows[:90], HEADER)
    write_csv(tmp_path / "2.csv", rows[90:], HEADER)
    write_csv(tmp_path / "undated.csv", [("other", "a")])
    assert prepared(tmp_path, None, train="?.csv")[0] == NEWEST
    splits, _ = prepared(tmp_path, None, "data.things.test=undated.csv", train="?.csv")
    assert splits["valid"] == texts(90, 100)


def test_texts_with_spans(tmp_path):
    rows = [{"text": f"row {n}", "spans": [], "day": str(day)} for n, day in enumerate(DAYS)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data, holdout = {"things": {"train": "a.jsonl"}}, {"by_time": "day", "test": 0.02}
    job = job_of(write_recipe(tmp_path, task="token-classification", data=data, holdout=holdout))
    assert [row["tokens"][1] for row in preview(job.recipe, "test")] == ["98", "99"]


def test_max_rows_keeps_the_newest(tmp_path):
    splits, _ = prepared(tmp_path, list(zip(texts(100), DAYS, strict=True)), max_rows=4)
    assert splits == {"train": texts(92), "valid": texts(92, 96), "test": texts(96, 100)}


def test_an_input_or_a_group_stays_with_its_first_row(tmp_path):
    rows = [(text, day, text) for text, day in zip(texts(100), DAYS, strict=True)]
    splits, _ = prepared(tmp_path, [*rows, ("row 000", DAYS[-1])])
    assert splits == NEWEST | {"train": ["row 000", *texts(80)]}
    splits, report = prepared(tmp_path, [*rows, ("zoo", DAYS[-1], "row 000")], group_by="customer")
    assert splits == NEWEST | {"train": [*texts(80), "zoo"]}
    assert "stays in the split of its first row" in report.warnings()[0]


def test_a_day_with_most_rows_is_divided(tmp_path):
    splits, report = prepared(
        tmp_path, [(text, DAYS[n >= 50]) for n, text in enumerate(texts(400))]
    )
    assert set(texts(50)) < set(splits["train"])
    assert 25 < len(splits["test"]) < 55 and 25 < len(splits["valid"]) < 55
    assert "Every test row of 'things' has the date 2026-01-02" in report.warnings()[0]


def test_an_input_that_another_corpus_trains_on_is_not_held_out(tmp_path):
    write_csv(tmp_path / "more.csv", [("row 099", "a")])
    more = json.dumps({"train": "more.csv", "valid": "v.csv", "test": "t.csv"})
    write_csv(tmp_path / "v.csv", [("v", "a")])
    write_csv(tmp_path / "t.csv", [("t", "a")])
    splits, _ = prepared(tmp_path, list(zip(texts(100), DAYS, strict=True)), f"data.more={more}")
    assert splits["test"] == [*texts(90, 99), "t"]


@pytest.mark.parametrize("max_rows", [2000, 7])
def test_no_row_moves_back_as_newer_rows_come(tmp_path, monkeypatch, max_rows):
    monkeypatch.setattr(shards, "SHARD_ROWS", 40)
    monkeypatch.setattr(time_holdout, "_SHARDS_IN_A_BUCKET", 1)
    draw, rows, day, stages = random.Random(max_rows), [], 0, {}
    for count in [60, *draw.choices([1, 2, 15], k=8)]:
        for _ in range(count):
            day += draw.random() < 0.05
            rows.append((f"row {draw.randrange(300)}", DAYS[day]))
        splits, _ = prepared(tmp_path, rows, max_rows=max_rows)
        assert sum(map(len, splits.values())) == len(rows) and splits["test"]
        now = {
            text: n for n, name in enumerate(["test", "valid", "train"]) for text in splits[name]
        }
        assert all(now[text] >= stage for text, stage in stages.items())
        stages = now


def test_appending_redoes_only_the_newest_shards(tmp_path, monkeypatch, private_home):
    monkeypatch.setattr(shards, "SHARD_ROWS", 10)
    rows = list(zip(texts(100), DAYS, strict=True))
    prepared(tmp_path, rows[:90], max_rows=4)
    prepared(tmp_path, rows, max_rows=4)
    assert len(list(private_home.glob("store/artifacts/transform-shard/*"))) == 9 + 2
