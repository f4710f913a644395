import pytest
from workshop import classifier_recipe, job_of, labelled_rows, write_csv

from corpusmill.steps.order import run_until


@pytest.mark.usefixtures("in_process")
def test_the_rows_of_a_class_that_a_scored_model_lacks_are_wrong_answers(tmp_path, tiny_bert):
    recipe = classifier_recipe(tmp_path, tiny_bert)
    write_csv(tmp_path / "rows.csv", [row for row in labelled_rows(600) if row[1] != "tool"])
    export = run_until(job_of(recipe), "finetune")["finetune"].folder / "model"
    known = set(labelled_rows(600))
    rows = [row for row in labelled_rows(150, seed=1) if row not in known]
    data = {"things": {"test": write_csv(tmp_path / "new.csv", rows)}}
    job = job_of(classifier_recipe(tmp_path, export, data=data, train=False))
    accuracy = run_until(job, "evaluate")["evaluate"].read_json("metrics.json")["metrics"][
        "accuracy"
    ]
    learnt = sum(label != "tool" for _, label in rows) / len(rows)
    assert 0.9 * learnt < accuracy <= learnt < 0.8
