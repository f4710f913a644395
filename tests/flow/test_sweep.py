import json
import shlex
import sqlite3
from contextlib import closing

import pytest
from promises.shapes import assert_shape
from workshop import classifier_recipe, corpusmill, job_of, labelled_rows, write_csv

from corpusmill import InputError
from corpusmill.cli.tables import show_sweep
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.validate import ValidateStep
from corpusmill.steps.variants import load_variants
from corpusmill.tracking.connection import connect

SECRET = "transforms=[{suffix: {src_suffix: 'ftp://me:hunter2@host/'}}]"


def test_a_sweep_ranks_on_validation_rows_and_survives_a_failure(
    tmp_path, tiny_bert, private_home, capsys
):
    rows = labelled_rows(700)
    write_csv(tmp_path / "train.csv", rows[:600])
    write_csv(tmp_path / "valid.csv", rows[600:650])
    # Every test label is wrong, so by these rows the model that learnt nothing would win.
    wrong = {"animal": "fruit", "fruit": "tool", "tool": "animal"}
    write_csv(tmp_path / "test.csv", [(text, wrong[label]) for text, label in rows[650:]])
    write_csv(tmp_path / "misled.csv", [(text, wrong[label]) for text, label in rows[:600]])
    data = {"things": {split: f"{split}.csv" for split in ("train", "valid", "test")}}
    recipe = classifier_recipe(tmp_path, tiny_bert, data=data, checks={"max_unknown": None})
    files = "misled.csv,broken.csv,train.csv,copy.csv"
    write_csv(tmp_path / "copy.csv", rows[:600])
    (tmp_path / "broken.csv").write_text("words,more\nno,label\n")

    process = corpusmill(
        "sweep", recipe, "--vary", f"data.things.train={files}", "--set", SECRET, "--json"
    )
    assert process.returncode == 0, process.stderr
    outcome = json.loads(process.stdout)
    assert_shape(outcome, "sweep")
    best, twin, worst, failed = outcome["variants"]
    assert {step["state"] for step in twin["steps"]} == {"cached"}
    assert (best["values"], best["rank"]) == ({"data.things.train": "train.csv"}, 1)
    assert best["score"] > 0.9 > 0.1 > worst["score"]
    assert (outcome["metric"], outcome["inputs"]) == ("accuracy", 50)
    assert (failed["rank"], "broken.csv" in failed["error"]) == (None, True)
    assert not (private_home / "store" / "artifacts" / "evaluate").exists()
    assert shlex.split(outcome["command"])[-2:] == ["--set", "data.things.train=train.csv"]
    states = {s.step: s.state for s in plan(job_of(recipe, SECRET, "data.things.train=train.csv"))}
    assert states["finetune"] == "cached"

    client = connect()
    assert not client.search_registered_models()
    parent = client.get_run(outcome["mlflow_run_id"])
    assert parent.info.run_name == f"sweep of 4: {best['score']:.3f} valid accuracy"
    nested = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    children = client.search_runs([parent.info.experiment_id], nested)
    assert {
        r.info.run_name: (r.info.status, r.data.metrics.get("valid.accuracy")) for r in children
    } == {
        "data.things.train=train.csv": ("FINISHED", best["score"]),
        "data.things.train=copy.csv": ("FINISHED", best["score"]),
        "data.things.train=misled.csv": ("FINISHED", worst["score"]),
        "data.things.train=broken.csv": ("FAILED", None),
    }
    with closing(sqlite3.connect(private_home / "prefect" / "prefect.db")) as database:
        query = "select parameters from flow_run where parent_task_run_id is not null"
        sub_flows = database.execute(query).fetchall()
    assert len(sub_flows) == 4
    assert "hunter2" not in f"{sub_flows}{process.stdout}{process.stderr}{parent.data.tags}"

    show_sweep(outcome)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [lines[2][:3], lines[5]] == [["1", "train.csv", "computed"], ["broken.csv", "failed"]]


def test_held_out_rows_are_validated_as_read_whatever_the_transforms_do(tmp_path):
    recipe = classifier_recipe(tmp_path, holdout={"max_rows": 20})

    def rows_with(transforms):
        job = job_of(recipe, f"transforms={transforms}")
        inputs = run_until(job, "transform")
        (prepared,) = PreparedData(inputs["transform"]).shards("valid")
        (raw,) = PreparedData(inputs["transform"]).shards(ValidateStep.split)
        validated = read_shard(raw.path)
        return read_shard(prepared.path)["text"].to_pylist(), validated["text"].to_pylist()

    prepared, validated = rows_with("[]")
    assert validated == prepared
    assert len(validated) == 20
    changed, validated = rows_with("[uppercase, {filtertoolong: {src_seq_length: 4}}]")
    assert validated == prepared != changed


def test_values_are_yaml_and_every_combination_is_a_variant(tmp_path, tiny_bert):
    varied = ["transforms=[], [lowercase, dedupe]", "seed=1,2,1"]
    variants = load_variants(classifier_recipe(tmp_path, tiny_bert), varied, ["seed=9"])
    assert [(v.job.recipe.transforms, v.job.recipe.seed) for v in variants] == [
        (transforms, seed) for transforms in ([], ["lowercase", "dedupe"]) for seed in (1, 2)
    ]


@pytest.mark.parametrize(
    ("varied", "expected"),
    [
        (["train.steps=5,0"], "With train.steps=0: .* has 1 error"),
        (["data.things.train=rows.csv,gone.csv"], "With data.things.train=gone.csv"),
        (["seed"], "write it as key=value,value"),
        (["seed=1,[2"], "write it as key=value,value"),
        (["seed=1", "seed=2"], "names one key twice"),
        (["evaluate.metric=accuracy,f1"], "must agree"),
        (["holdout.valid=0.1,0"], "ranks on validation rows"),
        ([f"{key}=1,2,3,4,5,6,7,8,9" for key in "abcdefgh"], "43,046,721 variants"),
    ],
)
def test_every_variant_is_checked_before_any_work(tmp_path, tiny_bert, varied, expected):
    with pytest.raises(InputError, match=expected):
        load_variants(classifier_recipe(tmp_path, tiny_bert), varied, [])
