"""Builds the report's tables and plots, for the terminal, Markdown and HTML alike."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from corpusmill.config.sections import SPLITS
from corpusmill.report import tool_calls, twins
from corpusmill.report.content import Bars, Cell, Histogram, Section, Table, percent, shortened
from corpusmill.report.dates import dates_table
from corpusmill.report.generated import generated_table
from corpusmill.report.lengths import dropped_rows, long_rows, long_rows_tables
from corpusmill.report.mined import mined_table
from corpusmill.report.search import queries_table
from corpusmill.report.stats import DataStats, Sample

_MAX_FILES = 20
_MAX_CLASSES = 100
_MAX_RENAMED_IN_OVERVIEW = 10
_MAX_PLOTTED_CLASSES = 30
_MAX_HISTOGRAMS = 24
_SCORE_BINS = 20
_FIT_COLUMNS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Unknown": lambda fit: percent(fit["unknown_rate"]),
    "Rows with unknown": lambda fit: percent(fit["rows_with_unknown"] / fit["rows"]),
    "Pieces per word": lambda fit: f"{fit['pieces_per_word']:.2f}",
    "Lost in decoding": lambda fit: percent(fit["round_trip_loss"]),
}


def overview(stats: DataStats) -> list[Table]:
    tables = [_rows_table(stats)]
    if stats.tokenizer:
        tables += [_tokenizer_overview(stats), *long_rows_tables(stats.tokenizer)]
    renamed = _renamed_labels(stats, _MAX_RENAMED_IN_OVERVIEW)
    optional = queries_table(stats), generated_table(stats), mined_table(stats), dates_table(stats)
    calls = tool_calls.counts_table(stats, "Tool calls")
    tables += [table for table in (*optional, calls, renamed) if table.rows]
    if any(counts["inputs"] for counts in stats.conflicts.values()):
        tables.append(_conflict_counts(stats, "Equal inputs with different labels"))
    return tables


def all_sections(stats: DataStats) -> list[Section]:
    sections = [
        _rows(stats),
        tool_calls.section(stats),
        _lengths(stats),
        long_rows(stats.tokenizer),
    ]
    if stats.labels:
        sections.append(_classes(stats) if stats.has_classes else _scores(stats))
    note = "Rows in the files of all splits. `labels.names` keeps two spellings apart."
    sections.append(Section("Renamed labels", note, [_renamed_labels(stats, _MAX_CLASSES)]))
    sections += [_conflicts(stats), twins.section(stats)]
    if stats.vocab:
        sections.append(_vocabulary(stats))
    if stats.tokenizer:
        sections.append(_tokenizer(stats))
    sections.append(_left_out(stats))
    return [section for section in sections if any(table.rows for table in section.tables)]


def _rows(stats: DataStats) -> Section:
    files = [row for corpus in stats.corpora for row in _file_rows(stats, corpus)]
    counters: list[list[Cell]] = []
    for corpus, split in product(stats.corpora, SPLITS):
        for step in stats.corpora[corpus]["splits"][split]["transforms"]:
            if counts := [f"{n:,} {name}" for name, n in step["statistics"].items() if n]:
                counters.append([corpus, split, step["name"], ", ".join(counts)])
    tables = [
        _rows_table(stats),
        queries_table(stats),
        generated_table(stats),
        mined_table(stats),
        dates_table(stats),
        Table("Files", ["Corpus", "Split", "File", "Read"], files, range(3, 4)),
        Table("What the transforms counted", ["Corpus", "Split", "Transform", "Counts"], counters),
    ]
    return Section("Rows", " ".join(_held_out(stats)), tables)


def _held_out(stats: DataStats) -> Iterator[str]:
    for corpus, splits in stats.held_out.items():
        amounts = [
            f"{'holdout.max_rows' if each['capped'] else percent(each['fraction'])} for {s}"
            for s, each in splits.items()
        ]
        if amounts:
            yield f"Held out from the training files of '{corpus}': {' and '.join(amounts)}."


def _rows_table(stats: DataStats) -> Table:
    rows: list[list[Cell]] = []
    for corpus, counts in stats.corpora.items():
        causes: Counter[str] = Counter()
        for removal in stats.removals(corpus):
            causes[removal.cause] += removal.rows
        read = sum(_rows_read(file) for *_, file in stats.files(corpus))
        kept = [
            counts["splits"][split]["rows"] - dropped_rows(stats.tokenizer, corpus, split)
            for split in SPLITS
        ]
        rows.append([corpus, read, *kept, [f"{n:,} {cause}" for cause, n in causes.most_common()]])
    return Table("", ["Corpus", "Read", "Train", "Valid", "Test", "Left out"], rows, range(1, 5))


def _file_rows(stats: DataStats, corpus: str) -> Iterator[list[Cell]]:
    files = list(stats.files(corpus))
    for split, source, counts in files[:_MAX_FILES]:
        yield [corpus, split, [str(file) for file in source.files], _rows_read(counts)]
    if rest := files[_MAX_FILES:]:
        yield [corpus, "", f"{len(rest):,} more", sum(_rows_read(counts) for *_, counts in rest)]


def _rows_read(counts: dict[str, Any]) -> int:
    return int(counts["rows"] + sum(counts["skipped"].values()))


def _left_out(stats: DataStats) -> Section:
    causes: list[list[Cell]] = []
    samples: list[list[Cell]] = []
    near: list[list[Cell]] = []
    for corpus in stats.corpora:
        for removal in stats.removals(corpus):
            causes.append([corpus, removal.split, removal.cause, removal.rows])
            for sample in removal.samples:
                cause = [removal.cause, f"{corpus}, {removal.split}"]
                if twin := sample.resembles:
                    both = [[each.location, *_texts(each)] for each in (sample, twin)]
                    near.append([cause, *both, f"{sample.similarity:.2f}"])
                else:
                    samples.append([cause, [sample.file, sample.place], _texts(sample)])
    tables = [
        Table("", ["Corpus", "Split", "Cause", "Rows"], causes, range(3, 4)),
        Table("Samples", ["Cause", "Where", "Row"], samples),
        Table("Near-duplicates", ["Cause", "Row", "Resembles", "Similarity"], near, range(3, 4)),
    ]
    return Section("Rows left out", "Filters never drop test rows.", tables)


def _texts(sample: Sample) -> list[str]:
    return [f"{role}: {shortened(text, 200)}" for role, text in sample.row.items()]


def _lengths(stats: DataStats) -> Section:
    lengths = stats.profile["lengths"]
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
        for each in lengths[:_MAX_HISTOGRAMS]
    ]
    headers = ["Corpus", "Role", "Split", "Rows", "Shortest", "Median", "95%", "99%", "Longest"]
    note = "In characters: train and valid after the transforms, test as it was read."
    return Section("Lengths", note, [Table("", headers, rows, range(3, 9))], histograms)


def _classes(stats: DataStats) -> Section:
    counts = stats.labels
    sizes = {split: sum(rows for _, rows in stats.profile["labels"][split]) for split in counts}
    names = sorted(
        dict.fromkeys(name for split in counts for name in counts[split]),
        key=lambda name: [-counts[split][name] for split in counts],
    )
    rows: list[list[Cell]] = []
    for name in names[:_MAX_CLASSES]:
        cells = [f"{counts[s][name]:,} ({percent(counts[s][name] / sizes[s])})" for s in counts]
        rows.append([shortened(name, 80), *cells])
    fractions = [
        (shortened(name, 32), [counts[split][name] / sizes[split] for split in counts])
        for name in names[:_MAX_PLOTTED_CLASSES]
    ]
    note = f"The rows of each class, and their fraction of the split. Classes: {len(names):,}."
    if len(names) > _MAX_PLOTTED_CLASSES:
        note += f" The plot has the {len(fractions)} most frequent."
    title = f"The {len(rows)} most frequent" if len(names) > _MAX_CLASSES else ""
    table = Table(title, ["Label", *map(str.title, counts)], rows, range(1, 4))
    return Section("Labels", note, [table], bars=Bars(list(counts), fractions))


def _renamed_labels(stats: DataStats, max_rows: int) -> Table:
    found = [(c, each) for c in stats.corpora for each in stats.corpora[c]["labels"]["renamed"]]
    found.sort(key=lambda pair: -pair[1]["rows"])
    rows: list[list[Cell]] = [
        [
            repr(shortened(each["old"], 80)),
            repr(shortened(each["new"], 80)) if each["new"] else "dropped",
            each["cause"],
            each["rows"],
            ", ".join(stats.file_and_place(corpus, each)),
        ]
        for corpus, each in found[:max_rows]
    ]
    if rest := found[max_rows:]:
        rows.append([f"{len(rest):,} more", "", "", sum(each["rows"] for _, each in rest), ""])
    return Table("", ["Label", "Becomes", "Cause", "Rows", "First at"], rows, range(3, 4))


def _conflicts(stats: DataStats) -> Section:
    samples: list[list[Cell]] = []
    for pair in stats.conflicts.get("train", {}).get("samples", ()):
        for each in pair:
            texts = [f"{role}: {shortened(text, 200)}" for role, text in each["row"].items()]
            samples.append([list(stats.file_and_place(each["corpus"], each)), texts])
    note = (
        "Inputs that are equal after the transforms, and have different labels within a split. "
        "`corpusmill audit` lists those of the training rows."
    )
    tables = [_conflict_counts(stats, ""), Table("Samples", ["Where", "Row"], samples)]
    return Section("Conflicting labels", note, tables)


def _conflict_counts(stats: DataStats, title: str) -> Table:
    rows = [[split, each["inputs"], each["rows"]] for split, each in stats.conflicts.items()]
    return Table(title, ["Split", "Inputs", "Rows"], rows, range(1, 3))


def _scores(stats: DataStats) -> Section:
    edges = np.histogram_bin_edges([s for c in stats.labels.values() for s in c], _SCORE_BINS)
    rows: list[list[Cell]] = []
    histograms = []
    for split, counts in stats.labels.items():
        scores, weights = list(counts), list(counts.values())
        figures = min(scores), np.average(scores, weights=weights), max(scores)
        rows.append([split, counts.total(), *(f"{figure:.4g}" for figure in figures)])
        bins = np.histogram(scores, edges, weights=weights)[0].tolist()
        histograms.append(Histogram(split, "label", bins, edges[0], edges[1] - edges[0]))
    table = Table("", ["Split", "Rows", "Lowest", "Mean", "Highest"], rows, range(1, 5))
    return Section("Labels", "The labels are scores.", [table], histograms)


def _vocabulary(stats: DataStats) -> Section:
    rows = [
        [side, counts["words"], counts["distinct_words"], counts["vocabulary"]]
        for side, counts in stats.vocab.items()
    ]
    table = Table("", ["Side", "Words", "Distinct words", "Vocabulary"], rows, range(1, 4))
    return Section("Vocabulary", "Counted on the training rows.", [table])


def _tokenizer(stats: DataStats) -> Section:
    report = stats.tokenizer
    sizes = ", ".join(f"{name} {size:,}" for name, size in report["size"].items() if size)
    note = f"Measured on a sample of the training rows. Tokens: {sizes}."
    if report["size"]["model"]:
        note += f" The model's tokenizer comes from the mode '{report['mode']}'."
    rows = []
    for fit in report["fit"]:
        cells = [format_cell(fit) for format_cell in _FIT_COLUMNS.values()]
        unknown = " ".join(fit["unknown_characters"])
        rows.append([fit["corpus"], fit["side"], fit["tokenizer"], *cells, unknown])
    headers = ["Corpus", "Side", "Tokenizer", *_FIT_COLUMNS, "Unknown characters"]
    table = Table("", headers, rows, range(3, 3 + len(_FIT_COLUMNS)))
    return Section("Tokenizer", " ".join([note, *report["notes"]]), [table])


def _tokenizer_overview(stats: DataStats) -> Table:
    """Compare the tokenizer in use with the base model's, if the two differ."""
    report, sizes = stats.tokenizer, stats.tokenizer["size"]
    if not sizes["model"]:
        compared = {"trained": "new"}
    elif report["mode"] == "keep":
        compared = {"model": "the base's own"}
    else:
        compared = {"base": "the base's"} if sizes["base"] else {}
        compared["model"] = "extended" if report["mode"] == "extend" else "new"
    fits = {(fit["corpus"], fit["side"], fit["tokenizer"]): fit for fit in report["fit"]}
    columns = ["Unknown", "Pieces per word"]
    two_sides = any(side == "target" for _, side, _ in fits)
    rows = []
    for corpus, side in dict.fromkeys(key[:2] for key in fits):
        measured = [fits[corpus, side, tokenizer] for tokenizer in compared]
        cells = [" → ".join(map(_FIT_COLUMNS[column], measured)) for column in columns]
        rows.append([f"{corpus}, {side}" if two_sides else corpus, *cells])
    named = (f"{shown} ({sizes[name]:,} tokens)" for name, shown in compared.items())
    return Table(f"Tokenizer: {' → '.join(named)}", ["Text", *columns], rows, range(1, 4))
