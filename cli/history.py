"""What `versions`, `diff` and `evaluate` print."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.text import Text

from corpusmill.cli.tables import as_text, table
from corpusmill.cli.terminal import printable, results
from corpusmill.data.roles import place
from corpusmill.evaluation.score_table import score_cell
from corpusmill.report.content import counted, shortened, visible
from corpusmill.tracking.alias_history import unpin_command

_Row = Mapping[str, Any]
_ROWS_SHOWN = 5
_CHANGES_SHOWN = 20
_CELL_CHARACTERS = 160
_ROW_CHANGES = {
    "broken": "Broken",
    "fixed": "Fixed",
    "worsened": "Further from the reference",
    "improved": "Closer to the reference",
}


def show_versions(name: str, versions: Sequence[_Row]) -> None:
    if not versions:
        _line(f"{name} has no versions. `corpusmill run` registers one.")
        return
    metrics = {version["metric"] for version in versions} - {None}
    has_formats = any(version["formats"] for version in versions)

    def cells(version: _Row) -> list[str]:
        score = "" if version["score"] is None else score_cell(version["score"])
        if score and len(metrics) > 1:
            score += f" {version['metric']}"
        aliases = (a + (" (pinned)" if a in version["pinned"] else "") for a in version["aliases"])
        erased = f"Erased on {version['erased']}" if version["erased"] else ""
        formats = [", ".join(version["formats"])] if has_formats else []
        return [
            str(version["version"]),
            f"{datetime.fromisoformat(version['date']).astimezone():%Y-%m-%d %H:%M}",
            _count(version["rows"].get("train"), ""),
            score,
            *formats,
            ", ".join(aliases),
            ". ".join(filter(None, [erased, version["verdict"]])),
        ]

    score = next(iter(metrics)) if len(metrics) == 1 else "Score"
    headers = ["Version", "Date", "Train rows", score, "Aliases", "Verdict"]
    if has_formats:
        headers.insert(headers.index("Aliases"), "Formats")
    results.print(table(headers, map(cells, versions)))
    numbers = [version["version"] for version in versions if not version["erased"]]
    if len(numbers) > 1:
        _line(
            "\nEach score is from that version's own test rows. To compare two on the same rows:\n"
            f"  corpusmill diff {name} {numbers[-2]} {numbers[-1]}"
        )
    for alias in (alias for version in versions for alias in version["pinned"]):
        _line(f"No run moves {alias} until `{unpin_command(name, alias)}`.")


def show_evaluation(outcome: _Row) -> None:
    rows = outcome["test_rows"]
    version = f" (version {outcome['version']})" if outcome["version"] else ""
    if outcome["runtime"] != "torch":
        version += f" in {outcome['runtime']}"
    _line(f"{outcome['model']}{version} on {counted(rows['scored'], 'row')} of {outcome['file']}")
    _left_out(outcome, "the model")
    if rows["truncated"]:
        _line(f"Cut at the token limit: {counted(rows['truncated'], 'row')}.")
    if cut := rows.get("truncated_documents"):
        _line(f"Cut at the token limit: {counted(cut, 'document')}.")
    scores = [
        [metric, score_cell(score), _interval(outcome["intervals"][metric], score_cell)]
        for metric, score in outcome["metrics"].items()
    ]
    results.print("")
    results.print(table(["Metric", "Score", "95% interval"], scores, numbers_from=1))
    for warning in outcome["warnings"]:
        _line(f"\n{warning}")
    weakest = [
        [row["class"], f"{row['support']:,}"]
        + [score_cell(row[name]) for name in ("precision", "recall", "f1")]
        for row in outcome["classes"]
        if row["f1"] < 1
    ]
    headers = ["Class", "Rows", "Precision", "Recall", "F1"]
    _section("Weakest classes", headers, weakest, _ROWS_SHOWN, numbers_from=1)
    mistakes = [
        {**row, "prediction": f"{_cell(row['prediction'])} (abstains)"}
        if row.get("abstain")
        else row
        for row in outcome["mistakes"][:_ROWS_SHOWN]
    ]
    _examples("Worst mistakes", mistakes, outcome["wrong"], {"prediction": "Prediction"})


def show_diff(outcome: _Row) -> None:
    a, b = f"v{outcome['a']}", f"v{outcome['b']}"
    _line(f"{outcome['name']}, from version {outcome['a']} to version {outcome['b']}")
    _show_data(outcome["data"], a, b)
    if outcome["settings"]:
        rows = [[row["key"], _cell(row["a"]), _cell(row["b"])] for row in outcome["settings"]]
        _section("Settings", ["Key", a, b], rows, _CHANGES_SHOWN)
    elif outcome["settings"] is None:
        _line("\nA version has no model card, so their files and settings cannot be compared.")
    else:
        _line("\nThe settings are the same.")
    source = outcome["on"] or f"the test split of version {outcome['newer']}"
    _heading(f"Scores on {counted(outcome['test_rows']['scored'], 'row')} of {source}")
    scores = [
        [
            metric,
            *(score_cell(row[side]) for side in "ab"),
            _signed(row["change"]),
            _interval(row["interval"], _signed),
            {"a": a, "b": b, None: "unclear"}[row["better"]],
        ]
        for metric, row in outcome["scores"].items()
    ]
    results.print(
        table(["Metric", a, b, "Change", "95% interval", "Better"], scores, numbers_from=1)
    )
    _left_out(outcome, "a version")
    _line(f"Fixed: {counted(len(outcome['fixed']), 'row')}. Broken: {len(outcome['broken']):,}.")
    lost = [row for row in outcome["classes"] if row["change"] < 0]
    gained = [row for row in reversed(outcome["classes"]) if row["change"] > 0]
    for title, classes in (("Classes that got worse", lost), ("Classes that got better", gained)):
        rows = [
            [row["class"], f"{row['support']:,}", score_cell(row["a"]), score_cell(row["b"])]
            for row in classes
        ]
        _section(title, ["Class", "Rows", f"F1 {a}", f"F1 {b}"], rows, _ROWS_SHOWN, numbers_from=1)
    for change, title in _ROW_CHANGES.items():
        _examples(title, outcome[change], len(outcome[change]), {"a": a, "b": b})


def _show_data(data: _Row, a: str, b: str) -> None:
    counts = [
        *((f"{split} rows", pair) for split, pair in data["splits"].items()),
        *((f"corpus {corpus}, as read", pair) for corpus, pair in data["corpora"].items()),
        *((f"{file['file']} ({file['split']})", file) for file in data["files"]),
    ]
    rows = [[name, _count(pair["a"], "none"), _count(pair["b"], "none")] for name, pair in counts]
    _section("Data", ["Rows", a, b], rows, _CHANGES_SHOWN, numbers_from=1)
    inputs = data["inputs"]
    _line(f"Inputs trained on: {inputs['added']:,} added, {inputs['removed']:,} removed.")
    classes = data["classes"]
    renamed = [f"{old} → {new}" for old, new in classes["renamed"].items()]
    for what, names in (
        ("added", classes["added"]),
        ("removed", classes["removed"]),
        ("renamed or merged in the newer version", renamed),
    ):
        if names:
            more = f", and {len(names) - _CHANGES_SHOWN:,} more" if names[_CHANGES_SHOWN:] else ""
            _line(f"Classes {what}: {', '.join(map(visible, names[:_CHANGES_SHOWN]))}{more}.")


def _left_out(outcome: _Row, who: str) -> None:
    rows = outcome["test_rows"]
    reasons = {f"that {who} trained on": rows["trained_on"], "repeated": rows["copies"]}
    reasons |= {f"skipped ({reason})": count for reason, count in outcome["skipped"].items()}
    if counts := [f"{count:,} {reason}" for reason, count in reasons.items() if count]:
        _line(f"Rows left out: {', '.join(counts)}.")
    if documents := rows.get("documents"):
        _line(f"A row here is one query, which searches {counted(documents, 'document')}.")
    if rows["near_twins"]:
        units = counted(rows["inputs"], "unit")
        _line(f"Near twins count once in the intervals, which leaves {units} of evidence.")


def _examples(title: str, rows: Sequence[_Row], total: int, answers: Mapping[str, str]) -> None:
    """`answers` has the header for each key of a row that holds a model's answer."""

    def cells(row: _Row) -> Iterator[str]:
        file = row["file"].rpartition("/")[2]
        yield f"{file}, {place(row['unit'], row['line'], row.get('id'))}"
        yield "\n".join(_cell(value, separator=" ") for value in row["input"].values())
        yield from (_cell(row[key]) for key in ("reference", *answers))

    headers = ["Where", "Input", "Reference", *answers.values()]
    _section(title, headers, [list(cells(row)) for row in rows[:_ROWS_SHOWN]], total=total)


def _section(
    title: str,
    headers: Sequence[str],
    rows: Sequence[Sequence[str]],
    limit: int = _ROWS_SHOWN,
    *,
    total: int | None = None,
    numbers_from: int | None = None,
) -> None:
    if not rows:
        return
    total = total or len(rows)
    _heading(title + (f" ({limit} of {total:,}; --json has more)" if total > limit else ""))
    results.print(table(headers, rows[:limit], numbers_from=numbers_from))


def _heading(text: str) -> None:
    results.print(Text(f"\n{printable(text)}", "bold"), soft_wrap=True)


def _line(text: str) -> None:
    results.print(printable(text), soft_wrap=True)


def _cell(value: Any, separator: str = ", ") -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        value = separator.join(value)
    return "" if value is None else visible(shortened(as_text(value), _CELL_CHARACTERS))


def _count(number: int | None, instead: str) -> str:
    return instead if number is None else f"{number:,}"


def _signed(change: float) -> str:
    return ("+" if change > 0 else "") + score_cell(change)


def _interval(bounds: Sequence[float] | None, cell: Callable[[float], str]) -> str:
    if bounds is None:
        return "too few inputs"
    return " to ".join(map(cell, bounds))
