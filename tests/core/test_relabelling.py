"""`labels.map`, and names that are other spellings of one class."""

import json
from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from workshop import classifier_recipe, job_of, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.config.sections import Labels
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel
from corpusmill.recipe import parse_recipe
from corpusmill.report import DataReport
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until
from corpusmill.steps.variants import load_variants

CLASSIFY, TAG = "text-classification", "token-classification"


class Prepared:
    """Rows with these labels, or these tags, up to the point where training would start."""

    def __init__(self, folder, train, test=None, task=CLASSIFY, holdout=False, **labels):
        corpus = {}
        for split, values in {"train": train, "test": test or train}.items():
            records = (
                {"text": f"{split} {n}", "label": value}
                if task == CLASSIFY
                else {"tokens": [f"{split}{n}"] * len(value), "tags": value}
                for n, value in enumerate(values)
            )
            corpus[split] = folder / f"{split}.jsonl"
            corpus[split].write_text("".join(json.dumps(record) + "\n" for record in records))
        if holdout:
            del corpus["test"]
        recipe = write_recipe(folder, task=task, data={"a": corpus}, holdout=holdout, labels=labels)
        job = job_of(recipe)
        self.artifact = run_until(job, "transform")["transform"]
        self.task_config = infer_config(job, self.artifact)
        self.objective = job.recipe.objective(self.task_config)
        self.report = DataReport(job, self.artifact)

    def gold(self, split="test"):
        shards = PreparedData(self.artifact).shards(split)
        return [gold for s in shards for _, gold in self.objective.cases(read_shard(s.path))]

    def renamed(self):
        return {old: (new, rows) for old, new, _, rows, _ in self.report.overview()[-1].rows}


MAP = {"b": "a", "c": "z", "d": None, "long gone": None}
ABCD = ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("values", "settings", "gold"),
    [
        (ABCD, {}, ["a", "a", "z"]),
        (ABCD, {"names": ABCD}, ["a", "a", "z"]),
        (ABCD, {"names": ["a", "z"]}, ["a", "a", "z"]),
        (["A", "B ", "C", "D"], {}, ["a", "a", "z"]),
        ([0, 1, 2, 3], {"names": ABCD}, ["a", "a", "z"]),
        (["0.0", "1.0", "2.0", "3.0"], {"names": ABCD}, ["a", "a", "z"]),
        ([["a", "b"], ["c", "d"], ["d"]], {}, [["a"], ["z"], []]),
        (["a|b", "c|d", "d"], {"separator": "|"}, [["a"], ["z"], []]),
        (["0,1", "2,3", "3"], {"kind": "multi", "names": ABCD}, [["a"], ["z"], []]),
        ([[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]], {"names": ABCD}, [["a"], ["z"], []]),
    ],
)
def test_a_map_renames_merges_and_drops_in_every_notation(tmp_path, values, settings, gold):
    found = Prepared(tmp_path, values, map=MAP, **settings)
    assert found.task_config["classes"] == found.task_config["trained_classes"] == ["a", "z"]
    assert found.gold("train") == found.gold("test") == gold
    assert found.objective.rename_prediction(["B", "c", "d", "a"]) == ["a", "z"]
    assert {new for new, _ in found.renamed().values()} == {"'a'", "'z'", "dropped"}


def test_dropped_rows_are_counted_and_pass_the_limit_on_dropped_rows(tmp_path):
    found = Prepared(tmp_path, ["a", "b", "c", "d", "d", "d", "d"] * 50, holdout=True, map=MAP)
    gold = Counter(name for split in ("train", "valid", "test") for name in found.gold(split))
    assert gold == {"a": 100, "z": 50}
    ((_, read, *kept, causes),) = found.report.overview()[0].rows
    assert (read, sum(kept), causes) == (350, 150, ["200 dropped by labels.map"])
    assert found.renamed() == {"'b'": ("'a'", 50), "'c'": ("'z'", 50), "'d'": ("dropped", 200)}
    assert "Renamed labels" in found.report.markdown()
    found.report.enforce()


def test_a_map_may_name_positions_and_drop_what_is_no_score(tmp_path):
    by_position = Prepared(tmp_path, [0, 1, 2, -1], names=["a", "b", "c"], map={-1: None, 2: 0})
    assert by_position.gold() == ["a", "b", "a"]
    assert Prepared(tmp_path, ["0.5", "n/a", "1.5"], map={"n/a": None}).gold() == [0.5, 1.5]


TAGS = ["O", "B-PER", "I-PER", "B-CITY", "I-CITY", "B-MISC"]


@pytest.mark.parametrize(("row", "settings"), [(TAGS, {}), (list(range(6)), {"names": TAGS})])
def test_tags_are_mapped_by_entity_type(tmp_path, row, settings):
    found = Prepared(tmp_path, [row], task=TAG, map={"CITY": "LOC", "MISC": None}, **settings)
    gold = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "O"]
    assert found.gold("train") == found.gold("test") == [gold]
    assert sorted(found.objective.trained_classes()) == ["LOC", "PER"]
    assert found.objective.rename_prediction(TAGS) == gold
    assert list(map(found.objective.rename_class, ["CITY", "MISC", "per"])) == ["LOC", None, "PER"]


def test_spellings_of_a_tag_are_one_entity_type(tmp_path):
    rows = [["B-PER", "I-per", "O"], ["b-PER", "o", "O"]]
    assert Prepared(tmp_path, rows, task=TAG).gold() == [
        ["B-PER", "I-PER", "O"],
        ["B-PER", "O", "O"],
    ]


def test_spellings_are_one_class_under_the_usual_one_and_are_counted(tmp_path):
    found = Prepared(tmp_path, ["SPAM", "spam", "Spam", "spam", "ham"], ["Spam", "HAM"])
    assert found.task_config["classes"] == ["ham", "spam"]
    assert found.gold() == ["spam", "ham"]
    assert found.renamed() == {
        "'SPAM'": ("'spam'", 1),
        "'Spam'": ("'spam'", 2),
        "'HAM'": ("'ham'", 1),
    }
    assert found.report.warnings() == []


def test_whole_numbers_are_one_class_across_splits(tmp_path):
    found = Prepared(tmp_path, ["1.0", "0.0", "01"], ["1", "0", "01"])
    assert found.gold("test") == found.gold("train")
    assert len(set(found.gold())) == 3 and found.report.warnings() == []


def test_listed_names_stay_apart(tmp_path):
    names = ["Spam", "spam", "ham"]
    assert Prepared(tmp_path, ["spam", "Spam", "HAM"], names=names).gold() == [
        "spam",
        "Spam",
        "ham",
    ]
    assert Prepared(tmp_path, names, names=names, map={"Spam": None}).gold() == ["spam", "ham"]


def test_an_export_with_both_spellings_keeps_them():
    stored = {"kind": "single", "names": ["Spam", "spam"], "separator": ",", "notation": "name"}
    scheme = LabelScheme.model_validate(stored)
    assert [scheme.read(name) for name in stored["names"]] == stored["names"]
    assert [scheme.rename(name) for name in stored["names"]] == stored["names"]


NAMES = st.sampled_from(["a", "A", "b", "B", "c", "1", "1.0"])


@given(
    st.dictionaries(NAMES, st.none() | NAMES, max_size=3),
    st.lists(NAMES, min_size=1, unique=True),
    st.booleans(),
)
def test_renaming_twice_is_renaming_once(class_map, values, listed):
    try:
        settings = Labels(map=class_map, names=values if listed else None)
    except ValueError:
        assume(False)
    scheme = LabelScheme.infer(settings, values)
    kept = list(filter(None, map(scheme.rename, values)))
    assert set(kept) == set(scheme.names)
    assert list(map(scheme.rename, kept)) == kept
    # Training infers the scheme again, from the rewritten rows.
    assert not kept or LabelScheme.infer(settings, kept).names == scheme.names


def recipe_with(tmp_path, labels, task=CLASSIFY):
    path = tmp_path / "recipe.yaml"
    path.write_text(f"name: a\ntask: {task}\ndata: {{a: {{train: a.csv}}}}\nlabels: {labels}\n")
    return load_recipe(path)


def test_a_map_of_numbers_survives_a_dump(tmp_path):
    recipe = recipe_with(tmp_path, "{map: {1: 2, 3.5: null}}")
    assert recipe.labels.map == {"1": "2", "3.5": None}
    assert parse_recipe(json.loads(recipe.model_dump_json()), tmp_path).labels == recipe.labels


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        (
            "{map: {a: b, b: c}}",
            CLASSIFY,
            "line 4.*'b' is a new name, and is itself renamed to 'c'",
        ),
        ("{map: {a: B, b: null}}", CLASSIFY, "'B' is a new name, and is itself dropped"),
        ("{map: {a: X, b: x}}", CLASSIFY, "are one class"),
        ("{map: {a: ' '}}", CLASSIFY, "labels.map.a"),
        ("{map: {a: b}}", "seq2seq", "seq2seq has no classes"),
    ],
)
def test_a_map_that_cannot_work_is_refused(tmp_path, labels, task, message):
    with pytest.raises(InputError, match=message):
        recipe_with(tmp_path, labels, task)


def test_a_map_of_whole_tags_or_of_everything_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'B-PER' is a tag. Name its entity type, 'PER'"):
        Prepared(tmp_path, [TAGS], task=TAG, map={"B-PER": None})
    with pytest.raises(InputError, match=r"2 were dropped by labels.map. Keep a class"):
        Prepared(tmp_path, ["d", "d"], map=MAP)


def head_of(theirs, ours, task=CLASSIFY, train=False, **labels):
    data = {"a": {"train": "a"}}
    settings = {"task": task, "data": data, "model": "base", "train": train, "labels": labels}
    recipe = parse_recipe({"name": "a", **settings})
    head = "BertForSequenceClassification" if task == CLASSIFY else "BertForTokenClassification"
    config = {"architectures": [head], "id2label": dict(enumerate(theirs))}
    seen = [SeenLabel(name, "test", "a", 1) for name in ours]
    return recipe.objective.infer_config(recipe, seen, config)["classes"]


@pytest.mark.parametrize(
    ("theirs", "ours", "settings", "expected"),
    [
        (["POS", "NEG"], ["neg", "pos", "mixed"], {}, ["pos", "neg"]),
        (["LABEL_0", "LABEL_1"], ["0", "1", "2"], {}, ["0", "1"]),
        (["c", "b", "a"], ["a", "b", "x"], {"names": ["a", "b", "x"]}, ["c", "b", "a"]),
        (["bad", "pos"], ["neg", "pos"], {"names": ["neg", "pos"]}, ["neg", "pos"]),
        (["O", "B-PER"], ["O", "B-PER", "B-LOC"], {"task": TAG}, ["O", "B-PER"]),
    ],
)
def test_an_untrained_base_may_lack_a_class(theirs, ours, settings, expected):
    assert head_of(theirs, ours, **settings) == expected


def test_a_base_that_shares_no_class_is_refused():
    with pytest.raises(InputError, match="its own labels"):
        head_of(["1 star", "2 stars"], ["1", "2"])
    with pytest.raises(InputError, match="its own labels"):
        head_of(["O", "B-PER"], ["O", "B-PERSON"], TAG)


def test_the_map_reaches_the_head_of_a_base():
    assert head_of(["old", "b"], ["new", "b"], map={"old": "new"}) == ["new", "b"]
    assert head_of(["d", "b", "a"], ["a", "b"], train=True, map={"d": None}) == ["a", "b"]


def test_a_changed_map_is_never_stale_and_a_vanished_class_redoes_nothing(tmp_path):
    assert Prepared(tmp_path, ABCD, map={"d": None}).gold() == ["a", "b", "c"]
    first = Prepared(tmp_path, ABCD, map={"d": "a"})
    assert first.gold() == ["a", "b", "c", "a"]
    again = Prepared(tmp_path, ABCD, map={"d": "a", "long gone": None})
    assert again.artifact.digest() == first.artifact.digest()


def test_a_sweep_cannot_vary_the_map(tmp_path, tiny_bert):
    with pytest.raises(InputError, match=r"must agree in labels.map"):
        load_variants(classifier_recipe(tmp_path, tiny_bert), ["labels.map={},{tool: null}"], [])
