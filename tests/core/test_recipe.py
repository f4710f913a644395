from pathlib import Path

import pytest
from workshop import job_of

from corpusmill import InputError, Recipe, load_recipe
from corpusmill.demo import write_demo
from corpusmill.steps.resolve import resolve_job
from corpusmill.utils.urls import redact, redact_json

SMALLEST = "name: trial\ntask: seq2seq\ndata:\n  pairs: {train: pairs.csv}\nmodel: some/model\n"
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "recipe.yaml").write_bytes(text.encode())
        return load_recipe(tmp_path / "recipe.yaml", overrides)

    return load


def test_four_keys_are_enough(load):
    recipe = load(SMALLEST)
    assert recipe.model.base == "some/model"
    assert (recipe.holdout.test, recipe.tokenizer.mode, recipe.seed) == (None, "keep", 42)


def test_a_recipe_saved_on_windows_is_the_same(load):
    assert load("\ufeff" + SMALLEST.replace("\n", "\r\n")) == load(SMALLEST)


@pytest.mark.parametrize(
    "more",
    ["", "train: false\nholdout: false", "transforms: [dedupe, {prefix: {src_prefix: '<a>'}}]"],
)
def test_a_recipe_survives_the_trip_through_json(load, more):
    recipe = load(SMALLEST + more)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


def test_the_schema_describes_every_key():
    schema = Recipe.model_json_schema()
    sections = {"Recipe": schema, **schema["$defs"]}
    undescribed = [
        f"{name}.{key}"
        for name, section in sections.items()
        for key, field in section.get("properties", {}).items()
        if not field.get("description")
    ]
    assert undescribed == []


def test_all_errors_come_together_with_line_and_nearest_key(load):
    text = SMALLEST.replace("seq2seq", "seq2sec") + "train:\n  epoch: 2\n  steps: -1\nsead: 1\n"
    with pytest.raises(InputError) as raised:
        load(text + "transforms: [dedup]")
    message = str(raised.value)
    assert "has 5 errors" in message
    assert "line 2, task: Unknown task 'seq2sec'. Did you mean 'seq2seq'?" in message
    assert "line 7, train.epoch: Unknown key. Did you mean 'epochs'?" in message
    assert "line 8, train.steps: " in message
    assert "line 9, sead: Unknown key. Did you mean 'seed'?" in message
    assert "line 10, transforms.0: Unknown transform 'dedup'. Did you mean 'dedupe'?" in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SMALLEST + "name: again", "line 6: Not valid YAML: found duplicate key"),
        (SMALLEST + "train:\n\tepochs: 2", "line 7: Not valid YAML"),
        ("- a list", "has the keys name, task, data and model"),
        (SMALLEST + "#" * 600_000, "at most 512 KiB"),
        (SMALLEST + "train: {epochs: 1, steps: 1}", "not both"),
        (SMALLEST + "holdout: {valid: 0.5, test: 0.5}", "less than 1"),
        (SMALLEST + "evaluate: {metric: blue}", "Did you mean 'bleu'"),
        (SMALLEST + "transforms: [{prefix: {src_prefx: a}}]", "Did you mean 'src_prefix'"),
        (SMALLEST.replace("train:", "test:"), "No corpus has `train` files"),
        (SMALLEST.replace("csv}", "csv, columns: {label: x}}"), "seq2seq has no role 'label'"),
        (SMALLEST.replace("some/model", "{config: {model_type: mbart}}"), "Use `replace`"),
        (SMALLEST + "train: {merge: pack}", "seq2seq does not take this key"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_its_cause(load, text, expected):
    with pytest.raises(InputError) as raised:
        load(text)
    assert expected in str(raised.value)


def test_overrides_are_yaml_and_make_missing_sections(load):
    recipe = load(SMALLEST, "train.learning_rate=3e-4", "model.lora=true", "holdout=false")
    assert recipe.train.learning_rate == 0.0003
    assert (recipe.model.base, recipe.model.lora.rank, recipe.holdout) == ("some/model", 16, False)
    with pytest.raises(InputError, match="key=value"):
        load(SMALLEST, "train.epochs")


def test_an_override_keeps_the_short_form_of_its_section(load):
    schedule = load(SMALLEST, "schedule=0 3 * * *", "schedule.timezone=Europe/Berlin").schedule
    assert (schedule.cron, schedule.timezone) == ("0 3 * * *", "Europe/Berlin")
    taught = "task=text-classification", "model.teacher=big/model", "model.teacher.alpha=0.9"
    assert load(SMALLEST, *taught).model.teacher.base == "big/model"


def test_a_corpus_may_be_named_after_a_year(load):
    assert list(load(SMALLEST.replace("pairs:", "2024:")).data) == ["2024"]


def test_norwegian_is_not_false(load):
    recipe = load(SMALLEST, "data.pairs.languages={source: en, target: no}")
    assert recipe.data["pairs"].languages.target == "no"


def test_missing_files_and_a_missing_model_are_reported_together(tmp_path):
    (tmp_path / "recipe.yaml").write_text(SMALLEST.replace("some/model", "./nowhere"))
    with pytest.raises(InputError, match=r"(?s)data.pairs.train: .*pairs.csv.*model.base: "):
        job_of(tmp_path / "recipe.yaml")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_validate(example):
    assert load_recipe(example).model is not None


def test_the_demo_is_an_ordinary_recipe_with_its_data_beside_it(tmp_path):
    from corpusmill.steps.order import run_until

    job = resolve_job(load_recipe(write_demo(tmp_path)), with_base=False)
    rows = run_until(job, "transform")["transform"].read_json("data.json")["rows"]
    assert 2000 < sum(rows.values()) < 3000
    assert "Django Software Foundation" in (tmp_path / "django" / "LICENSE").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgresql://me:p@ss@host/db now", "at postgresql://host/db now"),
        ("https://host/a.csv?sig=a/b&x=1 failed", "https://host/a.csv failed"),
        ("s3://KEY:ab/c'd@bucket/x.csv", "s3://bucket/x.csv"),
        ("s3://bucket/part-?.csv and model@champion", "s3://bucket/part-?.csv and model@champion"),
    ],
)
def test_credentials_in_urls_are_removed(text, expected):
    assert redact(text) == expected


def test_sql_is_shown_as_written_except_for_a_login():
    plain = "SELECT * FROM t WHERE a='https://x.example/?a=b' OR b IN ('ftp://x','a@b.example')"
    assert redact_json({"train": {"sql": plain}}) == {"train": {"sql": plain}}
    linked = {"sql": "SELECT * FROM dblink('postgresql://me:it''s@host/db', 'TABLE t')"}
    assert redact_json(linked) == {"sql": "SELECT * FROM dblink('postgresql://host/db', 'TABLE t')"}
