"""What in the data deserves a warning, and what stops a run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from corpusmill.corpora.reader import UNTRANSLATED
from corpusmill.report import alignment
from corpusmill.report.content import MOST_NAMED, counted, first_few, percent, shortened, visible
from corpusmill.report.lengths import truncation
from corpusmill.report.statistics import NOT_DATA, OVERLAP, Sample, Statistics
from corpusmill.utils.errors import InputError

_MUCH = 0.05
_FEWEST_TEST_KEYS = 10


def warnings(statistics: Statistics) -> list[str]:
    found = list(_too_few_to_hold_out(statistics))
    for corpus in statistics.corpora:
        for check in (alignment.warnings, _few_held_out, _skipped, _overlap, _unused_features):
            found += check(statistics, corpus)
    if statistics.has_classes:
        found += _labels_only_in_test(statistics)
    return [visible(warning) for warning in (*found, *truncation(statistics.tokenizer))]


def enforce(statistics: Statistics) -> None:
    alignment.enforce(statistics)
    limit = statistics.recipe.checks.max_dropped
    if limit is None:
        return
    lines = [
        line
        for corpus in statistics.corpora
        for line in _too_many_dropped(statistics, corpus, limit)
    ]
    if lines:
        raise InputError("\n".join(map(visible, lines)))


def _too_many_dropped(statistics: Statistics, corpus: str, limit: float) -> Iterator[str]:
    drops = [loss for loss in statistics.losses(corpus) if loss.split == "train" and loss.hint]
    dropped = sum(loss.rows for loss in drops)
    offered = statistics.corpora[corpus]["splits"]["train"]["arrived"]
    offered += sum(loss.rows for loss in drops if loss.by_reader)
    if not dropped or dropped / offered <= limit:
        return
    files = [part.name for split, part, _ in statistics.files(corpus) if split == "train"]
    yield (
        f"{first_few(files)}: {dropped:,} of the {offered:,} training rows of '{corpus}' "
        f"({percent(dropped / offered)}) were dropped."
    )
    drops.sort(key=lambda loss: -loss.rows)
    for loss in drops:
        yield f"  {loss.rows:,} {loss.cause}"
        for sample in loss.samples:
            texts = " | ".join(shortened(text, 60) for text in sample.row.values())
            yield f"    {_place(sample) if files[1:] else f'line {sample.line}'}: {texts}"
    yield f"{drops[0].hint}, or raise `checks.max_dropped` from {limit}."


def _too_few_to_hold_out(statistics: Statistics) -> Iterator[str]:
    recipe = statistics.recipe
    wanted = {split for corpus in recipe.data for split in recipe.held_out_fractions(corpus)}
    if "test" in wanted and not statistics.accounts["held_out"]:
        group = recipe.holdout and recipe.holdout.group_by
        result = "" if recipe.gives("test") else ", so nothing can be scored or promoted"
        yield (
            f"There are too few distinct {f'values of {group!r}' if group else 'inputs'} to hold "
            f"any out{result}. Add rows, or give a corpus `test` files."
        )


def _few_held_out(statistics: Statistics, corpus: str) -> Iterator[str]:
    held = statistics.accounts["held_out"].get(corpus, {}).get("test")
    if not held or held["keys"] >= _FEWEST_TEST_KEYS:
        return
    holdout = statistics.recipe.holdout
    group = holdout and holdout.group_by
    keys = counted(held["keys"], "distinct value" if group else "distinct input")
    hint = f"{'Raise `holdout.max_rows`' if held['capped'] else 'Add rows, raise `holdout.test`'},"
    if held["shared"]:
        hint = f"Another corpus trains on {held['shared']:,} more. Add rows of its own,"
    yield (
        f"The test rows held out from '{corpus}' have {keys}{f' of {group!r}' if group else ''}, "
        f"and it takes {_FEWEST_TEST_KEYS} to judge a model. {hint} or give it `test` files."
    )


def _skipped(statistics: Statistics, corpus: str) -> Iterator[str]:
    files: dict[str, list[str]] = defaultdict(list)
    for _, part, account in statistics.files(corpus):
        for reason, rows in account["skipped"].items():
            # Nearly every catalogue has untranslated entries; the report still counts them.
            if reason not in (*NOT_DATA, UNTRANSLATED):
                files[reason].append(f"{rows:,} in {part.name}")
    for reason, found in files.items():
        yield f"Rows of '{corpus}' were skipped ({reason}): {first_few(found)}."


def _overlap(statistics: Statistics, corpus: str) -> Iterator[str]:
    splits = statistics.corpora[corpus]["splits"]
    for loss in statistics.losses(corpus):
        if loss.cause == OVERLAP and (share := loss.rows / splits["train"]["arrived"]) > _MUCH:
            yield (
                f"{loss.rows:,} training rows of '{corpus}' ({percent(share)}) were removed "
                f"because their input also stands in valid or test, first at "
                f"{_place(loss.samples[0])}. Check that the splits are meant to share them."
            )


def _unused_features(statistics: Statistics, corpus: str) -> Iterator[str]:
    columns = (column for *_, account in statistics.files(corpus) for column in account["columns"])
    if statistics.recipe.model and any(column.startswith("features") for column in columns):
        yield (
            f"'{corpus}' has word features, which the model cannot use: it sees the words alone. "
            "The features stay in the prepared data."
        )


def _labels_only_in_test(statistics: Statistics) -> Iterator[str]:
    train, test = statistics.labels.get("train"), statistics.labels.get("test")
    if train and test and (unseen := [name for name in test if name not in train]):
        yield (
            f"No training row has {counted(len(unseen), 'label')} of the test rows, so a model "
            f"cannot learn {'them' if unseen[1:] else 'it'}: {_labels(statistics, unseen)}. "
            "Correct the spelling, or add training rows."
        )


def _labels(statistics: Statistics, names: Sequence[str]) -> str:
    shown = [f"'{shortened(n, 60)}'{statistics.where_label_stands(n)}" for n in names[:MOST_NAMED]]
    return first_few([*shown, *names[MOST_NAMED:]])


def _place(sample: Sample) -> str:
    return f"{sample.file}, line {sample.line}"
