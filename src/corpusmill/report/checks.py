"""The warnings about the data, and the checks that stop a run."""

from collections import defaultdict
from collections.abc import Iterator

from corpusmill.config.class_names import fold
from corpusmill.corpora.converting.text_lists import made_rows
from corpusmill.corpora.reader import NAMED_IDS, UNTRANSLATED
from corpusmill.corpora.tagging.span_rows import FROM_SPANS
from corpusmill.data.units import MIN_UNITS
from corpusmill.report import alignment, dates, generated, search, tool_calls, twins
from corpusmill.report.content import MAX_NAMED, counted, first_few, percent, shortened, visible
from corpusmill.report.lengths import truncation
from corpusmill.report.stats import NEAR_OVERLAP, NOT_DATA, OVERLAP, UNLABELLED, DataStats
from corpusmill.transforms.similarity import MANY_DROPPED_HINT
from corpusmill.utils.errors import InputError

_OVERLAP_WARNING_FRACTION = 0.05
_DISSIMILAR_WARNING_FRACTION = 0.2
_LOSSLESS_CHANGES = (FROM_SPANS, NAMED_IDS, made_rows("positive"))


def warnings(stats: DataStats) -> list[str]:
    found = list(_too_few_to_hold_out(stats))
    checks = (alignment.warnings, _few_held_out, _skipped, _changed, _overlap, _unused_features)
    for corpus in stats.corpora:
        for check in checks:
            found += check(stats, corpus)
        found += _dissimilar(stats, corpus)
        found += _unlabelled(stats, corpus)
        found += dates.warnings(stats, corpus)
        found += search.warnings(stats, corpus)
        found += generated.warnings(stats, corpus)
        found += tool_calls.warnings(stats, corpus)
    found += twins.warnings(stats)
    if stats.has_classes:
        found += _labels_only_in_test(stats)
        found += _empty_label_lists(stats)
    return [visible(warning) for warning in (*found, *truncation(stats.tokenizer))]


def enforce(stats: DataStats) -> None:
    alignment.enforce(stats)
    generated.enforce(stats)
    _refuse_ids_beside_names(stats)
    limit = stats.recipe.checks.max_dropped
    if limit is None:
        return
    lines = [line for corpus in stats.corpora for line in _too_many_dropped(stats, corpus, limit)]
    if lines:
        raise InputError("\n".join(map(visible, lines)))


def _refuse_ids_beside_names(stats: DataStats) -> None:
    """One file names its class ids and another does not, which would double the classes."""
    files = [each for corpus in stats.corpora for each in stats.files(corpus)]
    named = [source for _, source, counts in files if NAMED_IDS in counts.get("changed", ())]
    for seen in stats.first_labels if named and not stats.recipe.labels.names else ():
        labels = seen["value"] if isinstance(seen["value"], list) else [seen["value"]]
        if labels and all(fold(label).isdecimal() for label in labels):
            file, place = stats.file_and_place(seen["corpus"], seen)
            raise InputError(
                f"{file}, {place}: the label '{labels[0]}' is an id, but {named[0].name} gives its "
                "classes names. List the classes in `labels.names`, in the order of their ids."
            )


def _too_many_dropped(stats: DataStats, corpus: str, limit: float) -> Iterator[str]:
    drops = [each for each in stats.removals(corpus) if each.split == "train" and each.hint]
    dropped = sum(removal.rows for removal in drops)
    offered = stats.corpora[corpus]["splits"]["train"]["arrived"]
    offered += sum(removal.rows for removal in drops if removal.by_reader)
    if not dropped or dropped / offered <= limit:
        return
    files = [source.name for split, source, _ in stats.files(corpus) if split == "train"]
    yield (
        f"{first_few(files)}: {dropped:,} of the {offered:,} training rows of '{corpus}' "
        f"({percent(dropped / offered)}) were dropped."
    )
    drops.sort(key=lambda removal: -removal.rows)
    for removal in drops:
        yield f"  {removal.rows:,} {removal.cause}"
        for sample in removal.samples:
            texts = " | ".join(shortened(text, 60) for text in sample.row.values())
            yield f"    {sample.location if len(files) > 1 else sample.place}: {texts}"
    yield f"{drops[0].hint}, or raise `checks.max_dropped` from {limit}."


def _too_few_to_hold_out(stats: DataStats) -> Iterator[str]:
    recipe = stats.recipe
    wanted = {split for corpus in recipe.data for split in recipe.held_out_fractions(corpus)}
    if "test" in wanted and not stats.held_out:
        group = recipe.holdout and recipe.holdout.group_by
        result = "" if recipe.has_split("test") else ", so nothing can be scored or promoted"
        yield (
            f"There are too few distinct {f'values of {group!r}' if group else 'inputs'} to hold "
            f"any out{result}. Add rows, or give a corpus `test` files."
        )


def _few_held_out(stats: DataStats, corpus: str) -> Iterator[str]:
    held = stats.held_out.get(corpus, {}).get("test")
    if not held or held["keys"] >= MIN_UNITS:
        return
    holdout = stats.recipe.holdout
    group = holdout and holdout.group_by
    keys = counted(held["keys"], "distinct value" if group else "distinct input")
    hint = "Raise `holdout.max_rows`," if held["capped"] else "Add rows, raise `holdout.test`,"
    if held["shared"]:
        hint = f"Another corpus trains on {held['shared']:,} more. Add rows of its own,"
    yield (
        f"The test rows held out from '{corpus}' have {keys}{f' of {group!r}' if group else ''}, "
        f"and it takes {MIN_UNITS} to judge a model. {hint} or give it `test` files."
    )


def _skipped(stats: DataStats, corpus: str) -> Iterator[str]:
    files: dict[str, list[str]] = defaultdict(list)
    for _, source, counts in stats.files(corpus):
        for reason, rows in counts["skipped"].items():
            # Nearly every catalogue has untranslated entries; the report still counts them.
            if reason not in (*NOT_DATA, UNTRANSLATED):
                files[reason].append(f"{rows:,} in {source.name}")
    for reason, found in files.items():
        yield f"Rows of '{corpus}' were skipped ({reason}): {first_few(found)}."


def _changed(stats: DataStats, corpus: str) -> Iterator[str]:
    files: dict[str, list[str]] = defaultdict(list)
    for _, source, counts in stats.files(corpus):
        for reason, count in counts.get("changed", {}).items():
            if reason not in _LOSSLESS_CHANGES:
                files[reason].append(f"{count:,} in {source.name}")
    for reason, found in files.items():
        yield f"Rows of '{corpus}' were changed on reading ({reason}): {first_few(found)}."


def _unlabelled(stats: DataStats, corpus: str) -> Iterator[str]:
    if removals := [each for each in stats.removals(corpus) if each.cause == UNLABELLED]:
        first, rows = removals[0].samples[0], sum(removal.rows for removal in removals)
        label = first.row["label"]
        yield (
            f"{counted(rows, 'row')} of '{corpus}' had {label} for no label and "
            f"{'were' if rows > 1 else 'was'} left out, first at {first.location}."
            + ("" if label == "[]" else " If it is a class, list the classes in `labels.names`.")
        )


def _empty_label_lists(stats: DataStats) -> Iterator[str]:
    labels = stats.profile["labels"].get("train", ())
    empty = sum(rows for value, rows in labels if value == [])
    at_most_one = all(isinstance(value, list) and len(value) < 2 for value, _ in labels)
    if empty and at_most_one and not stats.recipe.labels.kind:
        yield (
            f"No training row has several classes, and {empty:,} with an empty list will be "
            "learnt as having none. If they are unlabelled, set `labels: {kind: single}`, which "
            "leaves them out. Otherwise set `labels: {kind: multi}`."
        )


def _overlap(stats: DataStats, corpus: str) -> Iterator[str]:
    arrived = stats.corpora[corpus]["splits"]["train"]["arrived"]
    for removal in stats.removals(corpus):
        if removal.cause == OVERLAP and removal.rows / arrived > _OVERLAP_WARNING_FRACTION:
            yield (
                f"{removal.rows:,} training rows of '{corpus}' ({percent(removal.rows / arrived)}) "
                "were removed because their input is also in valid or test, first at "
                f"{removal.samples[0].location}. Check that the splits are meant to share them."
            )
        if removal.cause == NEAR_OVERLAP and removal.rows / arrived > _OVERLAP_WARNING_FRACTION:
            yield (
                f"{removal.rows:,} training rows of '{corpus}' ({percent(removal.rows / arrived)}) "
                "were removed because their input is near one in valid or test, first at "
                f"{removal.samples[0].location}. The data report shows what they resemble."
            )


def _dissimilar(stats: DataStats, corpus: str) -> Iterator[str]:
    """An encoder that does not know a language gives low scores to good pairs too."""
    train = stats.corpora[corpus]["splits"]["train"]
    dropped = sum(step["dropped"] for step in train["transforms"] if step["name"] == "similarity")
    if dropped > _DISSIMILAR_WARNING_FRACTION * train["arrived"]:
        yield (
            f"`similarity` dropped {dropped:,} training pairs of '{corpus}' "
            f"({percent(dropped / train['arrived'])}). {MANY_DROPPED_HINT}."
        )


def _unused_features(stats: DataStats, corpus: str) -> Iterator[str]:
    columns = (column for *_, counts in stats.files(corpus) for column in counts["columns"])
    if stats.recipe.model and any(column.startswith("features") for column in columns):
        yield (
            f"'{corpus}' has word features, which the model cannot use: it sees the words alone. "
            "The features stay in the prepared data."
        )


def _labels_only_in_test(stats: DataStats) -> Iterator[str]:
    train, test = stats.labels.get("train"), stats.labels.get("test")
    if train and test and (unseen := [name for name in test if name not in train]):
        # Looking up a label's location is slow, so it is done only for those that are shown.
        named = [f"'{shortened(n, 60)}'{stats.label_location(n)}" for n in unseen[:MAX_NAMED]]
        yield (
            f"No training row has {counted(len(unseen), 'label')} of the test rows, so a model "
            f"cannot learn {'them' if len(unseen) > 1 else 'it'}: "
            f"{first_few(named + unseen[MAX_NAMED:])}. Correct the spelling, or add training rows."
        )
