"""The report's content, built once for the terminal, Markdown and HTML."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from corpusmill.config.sections import SPLITS
from corpusmill.report.content import Bars, Cell, Histogram, Section, Table, percent, shortened
from corpusmill.report.lengths import dropped_rows, long_rows, long_rows_tables
from corpusmill.report.statistics import Statistics

_MOST_FILES = 20
_MOST_CLASSES = 100
_MOST_RENAMED_IN_OVERVIEW = 10
_MOST_PLOTTED_CLASSES = 30
_MOST_HISTOGRAMS = 24
_SCORE_BINS = 20
_FIGURES: dict[str, Callable[[dict[str, Any]], str]] = {
    "Unknown": lambda fit: percent(fit["unknown_rate"]),
    "Rows with unknown": lambda fit: percent(fit["rows_with_unknown"] / fit["rows"]),
    "Pieces a word": lambda fit: f"{fit['pieces_per_word']:.2f}",
    "Lost in decoding": lambda fit: percent(fit["round_trip_loss"]),
}


def overview(statistics: Statistics) -> list[Table]:
    fit = [_fit_at_a_glance(statistics)] if statistics.tokenizer else []
    fit += long_rows_tables(statistics.tokenizer)
    renamed = _renamed_labels(statistics, _MOST_RENAMED_IN_OVERVIEW)
    return [_rows_table(statistics), *fit, *([renamed] if renamed.rows else [])]


def all_sections(statistics: Statistics) -> list[Section]:
    sections = [_rows(statistics), _lengths(statistics), long_rows(statistics.tokenizer)]
    if statistics.labels:
        sections.append(_classes(statistics) if statistics.has_classes else _scores(statistics))
    note = "Rows in the files of all splits. `labels.names` keeps two spellings apart."
    sections.append(Section("Renamed labels", note, [_renamed_labels(statistics, _MOST_CLASSES)]))
    if statistics.vocab:
        sections.append(_vocabulary(statistics))
    if statistics.tokenizer:
        sections.append(_tokenizer(statistics))
    sections.append(_left_out(statistics))
    return [section for section in sections if any(table.rows for table in section.tables)]


def _rows(statistics: Statistics) -> Section:
    note = " ".join(_held_out(statistics))
    files = [row for corpus in statistics.corpora for row in _file_rows(statistics, corpus)]
    by_transform: list[list[Cell]] = [
        [corpus, split, step["name"], ", ".join(f"{count:,} {name}" for name, count in counts)]
        for corpus, account in statistics.corpora.items()
        for split in SPLITS
        for step in account["splits"][split]["transforms"]
        if (counts := [item for item in step["statistics"].items() if item[1]])
    ]
    tables = [
        _rows_table(statistics),
        Table("Files", ["Corpus", "Split", "File", "Read"], files, range(3, 4)),
        Table(
            "What the transforms counted", ["Corpus", "Split", "Transform", "Counts"], by_transform
        ),
    ]
    return Section("Rows", note, tables)


def _held_out(statistics: Statistics) -> Iterator[str]:
    for corpus, splits in statistics.accounts["held_out"].items():
        parts = [
            f"{'holdout.max_rows' if each['capped'] else percent(each['fraction'])} for {s}"
            for s, each in splits.items()
        ]
        if parts:
            yield f"Held out from the training files of '{corpus}': {' and '.join(parts)}."


def _rows_table(statistics: Statistics) -> Table:
    rows: list[list[Cell]] = []
    for corpus, account in statistics.corpora.items():
        causes: Counter[str] = Counter()
        for loss in statistics.losses(corpus):
            causes[loss.cause] += loss.rows
        rows.append(
            [
                corpus,
                sum(_read(file) for *_, file in statistics.files(corpus)),
                *(
                    account["splits"][split]["rows"]
                    - dropped_rows(statistics.tokenizer, corpus, split)
                    for split in SPLITS
                ),
                [f"{count:,} {cause}" for cause, count in causes.most_common()],
            ]
        )
    return Table("", ["Corpus", "Read", "Train", "Valid", "Test", "Left out"], rows, range(1, 5))


def _file_rows(statistics: Statistics, corpus: str) -> Iterator[list[Cell]]:
    files = list(statistics.files(corpus))
    for split, part, account in files[:_MOST_FILES]:
        yield [corpus, split, [str(file) for file in part.files], _read(account)]
    if rest := files[_MOST_FILES:]:
        yield [corpus, "", f"{len(rest):,} more", sum(_read(account) for *_, account in rest)]


def _read(account: dict[str, Any]) -> int:
    return int(account["rows"] + sum(account["skipped"].values()))


def _left_out(statistics: Statistics) -> Section:
    causes: list[list[Cell]] = []
    samples: list[list[Cell]] = []
    for corpus in statistics.corpora:
        for loss in statistics.losses(corpus):
            causes.append([corpus, loss.split, loss.cause, loss.rows])
            samples += [
                [
                    [loss.cause, f"{corpus}, {loss.split}"],
                    [sample.file, f"line {sample.line}"],
                    [f"{role}: {shortened(text, 200)}" for role, text in sample.row.items()],
                ]
                for sample in loss.samples
            ]
    tables = [
        Table("", ["Corpus", "Split", "Cause", "Rows"], causes, range(3, 4)),
        Table("Samples", ["Cause", "Where", "Row"], samples),
    ]
    return Section("Rows left out", "Filters never drop test rows.", tables)


def _lengths(statistics: Statistics) -> Section:
    lengths = statistics.profile["lengths"]
    rows = [
        [each["corpus"], each["role"], each["split"], each["rows"], *each["percentiles"].values()]
        for each in lengths
    ]
    histograms = [
        Histogram(
            f"{each['corpus']}: {each['role']}, {each['split']}",
            "characters",
            each["histogram"],
            start=0,
            bin_width=each["bin_width"],
            open_ended=each["percentiles"]["100"] >= each["bin_width"] * len(each["histogram"]),
        )
        for each in lengths[:_MOST_HISTOGRAMS]
    ]
    headers = ["Corpus", "Role", "Split", "Rows", "Shortest", "Median", "95%", "99%", "Longest"]
    note = "In characters: train and valid after the transforms, test as it was read."
    return Section("Lengths", note, [Table("", headers, rows, range(3, 9))], histograms)


def _classes(statistics: Statistics) -> Section:
    counts = statistics.labels
    sizes = {
        split: sum(rows for _, rows in statistics.profile["labels"][split]) for split in counts
    }
    names = sorted(
        dict.fromkeys(name for split in counts for name in counts[split]),
        key=lambda name: [-counts[split][name] for split in counts],
    )
    rows: list[list[Cell]] = [
        [
            shortened(name, 80),
            *(f"{counts[s][name]:,} ({percent(counts[s][name] / sizes[s])})" for s in counts),
        ]
        for name in names[:_MOST_CLASSES]
    ]
    shares = [
        (shortened(name, 32), [counts[split][name] / sizes[split] for split in counts])
        for name in names[:_MOST_PLOTTED_CLASSES]
    ]
    note = f"The rows of each class, and their share of the split. Classes: {len(names):,}."
    if names[_MOST_PLOTTED_CLASSES:]:
        note += f" The plot has the {len(shares)} most frequent."
    title = f"The {len(rows)} most frequent" if names[_MOST_CLASSES:] else ""
    table = Table(title, ["Label", *map(str.title, counts)], rows, range(1, 4))
    return Section("Labels", note, [table], bars=Bars(list(counts), shares))


def _renamed_labels(statistics: Statistics, most: int) -> Table:
    found = [
        (corpus, each)
        for corpus, account in statistics.corpora.items()
        for each in account["labels"]["renamed"]
    ]
    found.sort(key=lambda pair: -pair[1]["rows"])
    rows: list[list[Cell]] = [
        [
            repr(shortened(each["old"], 80)),
            repr(shortened(each["new"], 80)) if each["new"] else "dropped",
            each["cause"],
            each["rows"],
            f"{statistics.part(corpus, each['origin']).name}, line {each['line']}",
        ]
        for corpus, each in found[:most]
    ]
    if rest := found[most:]:
        rows.append([f"{len(rest):,} more", "", "", sum(each["rows"] for _, each in rest), ""])
    return Table("", ["Label", "Becomes", "Cause", "Rows", "First at"], rows, range(3, 4))


def _scores(statistics: Statistics) -> Section:
    edges = np.histogram_bin_edges([s for c in statistics.labels.values() for s in c], _SCORE_BINS)
    rows: list[list[Cell]] = []
    histograms = []
    for split, counts in statistics.labels.items():
        scores, weights = list(counts), list(counts.values())
        figures = min(scores), np.average(scores, weights=weights), max(scores)
        rows.append([split, counts.total(), *(f"{figure:.4g}" for figure in figures)])
        bins = np.histogram(scores, edges, weights=weights)[0].tolist()
        histograms.append(Histogram(split, "label", bins, edges[0], edges[1] - edges[0]))
    table = Table("", ["Split", "Rows", "Lowest", "Mean", "Highest"], rows, range(1, 5))
    return Section("Labels", "The labels are scores.", [table], histograms)


def _vocabulary(statistics: Statistics) -> Section:
    rows = [
        [side, counts["words"], counts["distinct_words"], counts["vocabulary"]]
        for side, counts in statistics.vocab.items()
    ]
    table = Table("", ["Side", "Words", "Distinct words", "Vocabulary"], rows, range(1, 4))
    return Section("Vocabulary", "Counted on the training rows.", [table])


def _tokenizer(statistics: Statistics) -> Section:
    report = statistics.tokenizer
    sizes = ", ".join(f"{name} {size:,}" for name, size in report["size"].items() if size)
    note = f"Measured on a sample of the training rows. Tokens: {sizes}."
    if report["size"]["model"]:
        note += f" The model's tokenizer comes from the mode '{report['mode']}'."
    rows = [
        [
            *(fit[name] for name in ("corpus", "side", "tokenizer")),
            *(figure(fit) for figure in _FIGURES.values()),
            " ".join(fit["unknown_characters"]),
        ]
        for fit in report["fit"]
    ]
    headers = ["Corpus", "Side", "Tokenizer", *_FIGURES, "Unknown characters"]
    table = Table("", headers, rows, range(3, 3 + len(_FIGURES)))
    return Section("Tokenizer", " ".join([note, *report["notes"]]), [table])


def _fit_at_a_glance(statistics: Statistics) -> Table:
    """The tokenizer that is used, after the base's if it is another. The full report has all."""
    report, sizes = statistics.tokenizer, statistics.tokenizer["size"]
    if not sizes["model"]:
        compared = {"trained": "new"}
    elif report["mode"] == "keep":
        compared = {"model": "the base's own"}
    else:
        compared = {"base": "the base's"} if sizes["base"] else {}
        compared["model"] = "extended" if report["mode"] == "extend" else "new"
    fits = {(fit["corpus"], fit["side"], fit["tokenizer"]): fit for fit in report["fit"]}
    figures = ["Unknown", "Pieces a word"]
    two_sides = any(side == "target" for _, side, _ in fits)
    rows = [
        [
            f"{corpus}, {side}" if two_sides else corpus,
            *(" → ".join(_FIGURES[f](fits[corpus, side, t]) for t in compared) for f in figures),
        ]
        for corpus, side in dict.fromkeys(key[:2] for key in fits)
    ]
    named = (f"{shown} ({sizes[name]:,} tokens)" for name, shown in compared.items())
    return Table(f"Tokenizer: {' → '.join(named)}", ["Text", *figures], rows, range(1, 4))
