"""Which rows are held out, and that growth never takes a row away from train."""

import json
import random

import pytest
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.data import shards
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.recipe import parse_recipe
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.validate import ValidateStep

SPLITS = ("train", "valid", "test")
CLASSIFY = "text-classification"


def numbered(count, stem="row"):
    return [(f"{stem} {n}", "ab"[n % 2]) for n in range(count)]


def job_for(folder, header=("text", "label"), task=CLASSIFY, settings=None, **corpora):
    """A corpus is its training rows, or its rows by split."""
    data = {
        name: {
            split: write_csv(folder / f"{name}-{split}.csv", rows, header)
            for split, rows in (given if isinstance(given, dict) else {"train": given}).items()
        }
        for name, given in corpora.items()
    }
    return job_of(write_recipe(folder, task=task, data=data, **settings or {}))


def columns(job, corpus=None, role="text"):
    data = PreparedData(run_until(job, "transform")["transform"])
    return {
        split: [
            value
            for shard in data.shards(split, corpus)
            for value in read_shard(shard.path)[role].to_pylist()
        ]
        for split in SPLITS
    }


def test_the_default_test_fraction_falls_as_a_corpus_grows(tmp_path):
    for size, fraction in ((300, 0.2), (3_000, 0.1), (12_000, 0.05)):
        found = columns(job_for(tmp_path, things=numbered(size)))
        assert len(found["test"]) == pytest.approx(size * fraction, rel=0.2)
        assert len(found["valid"]) < size * 0.08
        assert sum(map(len, found.values())) == size


def test_too_few_distinct_rows_are_all_trained_on(tmp_path):
    job = job_for(tmp_path, things=numbered(24) * 10)
    assert len(columns(job)["train"]) == 240
    (warning,) = DataReport(job, run_until(job, "transform")["transform"]).warnings()
    assert "nothing can be scored or promoted" in warning
    assert columns(job_for(tmp_path, things=numbered(25)))["test"]


def test_copies_of_a_row_do_not_lower_the_fraction(tmp_path):
    once = columns(job_for(tmp_path, things=numbered(300)))["test"]
    assert set(columns(job_for(tmp_path, things=numbered(300) * 10))["test"]) == set(once)
    assert len(once) > 45


def test_order_seed_and_transforms_move_no_row(tmp_path):
    rows, cap = numbered(900), {"holdout": {"max_rows": 70}}
    before = columns(job_for(tmp_path, things=rows, settings=cap))
    other = {**cap, "seed": 7, "transforms": ["dedupe"]}
    after = columns(job_for(tmp_path, things=rows[::-1], settings=other))
    assert all(set(before[split]) == set(after[split]) for split in SPLITS)


def test_rows_past_the_cap_are_trained_on(tmp_path):
    job = job_for(tmp_path, things=numbered(2000), settings={"holdout": {"max_rows": 30}})
    found = columns(job)
    assert [len(set(found[split])) for split in SPLITS] == [1940, 30, 30]
    swept = PreparedData(run_until(job, "transform")["transform"]).shards(ValidateStep.split)
    texts = [text for shard in swept for text in read_shard(shard.path)["text"].to_pylist()]
    assert texts == found["valid"]


@pytest.mark.parametrize("seed", range(8))
def test_appending_never_moves_a_row_from_train_or_between_held_out_splits(tmp_path, seed):
    """Two corpora of unlike size that repeat and share inputs, with and without groups and caps."""
    draw = random.Random(seed)
    holdout = {"max_rows": draw.choice([7, 40, 2000])}
    holdout |= {"group_by": "customer"} if seed % 2 else {}
    holdout |= {"test": 0.1, "valid": 0.2} if seed % 4 == 3 else {}
    settings = {"holdout": holdout, "checks": {"remove_overlap": False}}
    corpora, known = {"large": [], "small": []}, {}
    for growth in (40, 70, 200, 1200, 2500):
        for name, count in (("large", growth), ("small", 6 + growth // 12)):
            numbers = [draw.randrange(3 * growth) for _ in range(count)]
            corpora[name] += [(f"row {n}", "ab"[n % 2], n // 2) for n in numbers]
        header = ("text", "label", "customer")
        found = columns(job_for(tmp_path, header, settings=settings, **corpora))
        assert sum(map(len, found.values())) == sum(map(len, corpora.values()))
        placed = {text: split for split in SPLITS for text in found[split]}
        assert len(placed) == sum(len(set(texts)) for texts in found.values())
        assert all(placed[text] in (split, "train") for text, split in known.items())
        known = placed
    assert set(known.values()) == set(SPLITS)


def test_an_append_to_a_capped_corpus_redoes_no_old_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 200)

    def shards_after(size):
        job = job_for(tmp_path, things=numbered(size), settings={"holdout": {"max_rows": 40}})
        run_until(job, "vocab")
        kinds = (job.store.root / "artifacts").iterdir()
        return set(columns(job)["test"]), {k.name: len(list(k.iterdir())) for k in kinds}

    (tested, before), (tested_later, after) = shards_after(3000), shards_after(3200)
    assert tested != tested_later
    assert before["transform-shard"] == 15
    assert max(after[kind] - before.get(kind, 0) for kind in after) <= 2


@pytest.mark.parametrize("holdout", [{"valid": 0.1, "test": 0.3}, True])
def test_another_corpus_with_its_own_splits_cancels_no_holdout(tmp_path, holdout):
    settings = {"holdout": holdout}
    alone = columns(job_for(tmp_path, things=numbered(400), settings=settings))
    extra = {"valid": numbered(5, "check"), "test": numbered(5, "probe")}
    job = job_for(tmp_path, things=numbered(400), extra=extra, settings=settings)
    travelled = resolve_job(parse_recipe(job.recipe.model_dump(mode="json"), tmp_path))
    assert columns(travelled, "things") == alone
    assert alone["test"] and alone["valid"]


def test_a_corpus_gives_no_rows_to_a_split_that_it_has_files_for(tmp_path):
    things = {"train": numbered(400), "test": numbered(5, "probe")}
    job = job_for(tmp_path, things=things, settings={"holdout": {"valid": 0.05, "test": 0.05}})
    found = columns(job)
    assert found["test"] == [text for text, _ in things["test"]]
    assert len(found["train"]) + len(found["valid"]) == 400 > len(found["train"])


def test_a_small_corpus_keeps_its_fraction_beside_a_large_one(tmp_path):
    job = job_for(tmp_path, small=numbered(300, "rare"), large=numbered(12_000))
    assert 45 < len(columns(job, "small")["test"]) < 75


def test_a_corpus_whose_inputs_another_trains_on_is_said_to_be_untested(tmp_path):
    first = {"train": numbered(300), "test": numbered(20, "probe")}
    job = job_for(tmp_path, first=first, second=numbered(300))
    assert columns(job, "second")["test"] == []
    (warning,) = DataReport(job, run_until(job, "transform")["transform"]).warnings()
    assert "'second' have 0 distinct inputs" in warning and "Another corpus trains on" in warning


def test_a_corpus_that_is_all_held_out_stops_with_the_cure(tmp_path):
    held = columns(job_for(tmp_path, things=numbered(300)))["test"][0]
    with pytest.raises(InputError, match=r"1 were held out. Add rows, or set `holdout: false`"):
        columns(job_for(tmp_path, things=[(held, "a")], others=numbered(300, "other")))


def test_test_rows_keep_their_group(tmp_path):
    rows = [(*row, n // 3) for n, row in enumerate(numbered(300))]
    settings = {"holdout": {"group_by": "customer"}}
    job = job_for(tmp_path, ("text", "label", "customer"), settings=settings, things=rows)
    (shard,) = PreparedData(run_until(job, "transform")["transform"]).shards("test")
    tested = read_shard(shard.path)
    assert len(tested) == 3 * len(tested["_group"].unique()) == len(tested["_input"].unique())


def test_docify_joins_no_rows_that_the_cap_sent_back_to_train(tmp_path):
    rows = [(f"s{n}", f"t{n}") for n in range(1000)]
    settings = {"holdout": {"max_rows": 10}, "transforms": ["docify"]}
    job = job_for(tmp_path, ("source", "target"), "seq2seq", settings, things=rows)
    found = columns(job, role="source")
    documents = [[int(s[1:]) for s in text.split()[::2]] for text in found["train"]]
    assert sum(map(len, documents)) == 980
    assert max(numbers[-1] - numbers[0] for numbers in documents) < 5


def chat(prompt, answer):
    turns = (("user", prompt), ("assistant", answer))
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


LAYOUTS = {
    "chat": ("causal-lm", chat),
    "prompt": ("causal-lm", lambda text, answer: {"source": text, "target": answer}),
    "translation": ("seq2seq", lambda text, answer: {"source": text, "target": answer}),
    "features": ("seq2seq", lambda t, a: {"source": t.replace(" ", f"￨{a} ") + "￨X", "target": a}),
    "text": (CLASSIFY, lambda text, answer: {"text": text, "label": answer}),
    "pair": (CLASSIFY, lambda text, answer: {"text": "same", "text_pair": text, "label": answer}),
    "half a pair": (CLASSIFY, lambda text, a: {"text": text, "text_pair": "", "label": a}),
    "tokens": ("token-classification", lambda t, a: {"tokens": t.split(), "tags": [a, a]}),
    "question": (
        "question-answering",
        lambda text, a: {"question": f"Where is {a}?", "context": f"{text} X Y Z", "answers": a},
    ),
}


def layout_job(folder, **corpora):
    """Each corpus is a split, a layout and pairs of an input and an answer."""
    data = {}
    for name, (split, layout, rows) in corpora.items():
        task, record = LAYOUTS[layout]
        lines = (json.dumps(record(*row)) + "\n" for row in rows)
        (folder / f"{name}.jsonl").write_text("".join(lines))
        data[name] = {split: f"{name}.jsonl", "empty": "keep"}
    return job_of(write_recipe(folder, task=task, data=data))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_input_with_three_answers_stands_in_one_split(tmp_path, layout):
    rows = [(f"row {n}", answer) for n in range(150) for answer in "XYZ"]
    data = run_until(layout_job(tmp_path, things=("train", layout, rows)), "transform")["transform"]
    numbers = {split: [] for split in SPLITS}
    for split in SPLITS:
        for shard in PreparedData(data).shards(split):
            for row in shards.roles_only(read_shard(shard.path)).to_pylist():
                numbers[split].append("".join(filter(str.isdigit, str(row).split("'start")[0])))
    assert [len(found) for found in numbers.values()] == [3 * len(set(n)) for n in numbers.values()]
    assert sum(map(len, numbers.values())) == 450 and all(numbers.values())


@pytest.mark.parametrize(
    ("trained", "tested"),
    [("chat", "chat"), ("chat", "prompt"), ("prompt", "chat"), ("half a pair", "text")],
)
def test_an_input_overlaps_whatever_its_answer_and_layout(tmp_path, trained, tested):
    rows = [(f"row {n}", "X") for n in range(40)]
    probes = [(text, "Y") for text, _ in rows[:10]]
    layout_job(tmp_path, things=("train", trained, rows), probes=("test", tested, probes))
    job = job_of(tmp_path / "recipe.yaml", "holdout=false")
    assert PreparedData(run_until(job, "transform")["transform"]).rows["train"] == 30
