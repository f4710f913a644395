import pytest
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.config.sections import Labels
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until


@pytest.mark.parametrize(
    ("settings", "values", "kind", "names", "first"),
    [
        ({}, ["b ", "a"], "single", ["a", "b"], "b"),
        ({}, ["10", "2", "007"], "single", ["2", "007", "10"], "10"),
        (
            {},
            ["Paris, France", "Rome, Italy"],
            "single",
            ["Paris, France", "Rome, Italy"],
            "Paris, France",
        ),
        ({}, ["0.5", "2"], "regression", [], 0.5),
        ({}, [["b", "a"], ["c"]], "multi", ["a", "b", "c"], ["a", "b"]),
        ({}, [["0", "1"], ["1", "0"]], "multi", ["0", "1"], ["1"]),
        ({"kind": "multi"}, ["b, a", "a"], "multi", ["a", "b"], ["a", "b"]),
        ({"separator": "|"}, ["b|a"], "multi", ["a", "b"], ["a", "b"]),
        ({"names": ["no", "yes"]}, ["1", "0"], "single", ["no", "yes"], "yes"),
        ({"names": [1, 0]}, ["1", "0"], "single", ["1", "0"], "1"),
    ],
)
def test_what_labels_mean(settings, values, kind, names, first):
    scheme = LabelScheme.infer(Labels(**settings), values)
    assert (scheme.kind, scheme.names, scheme.read(values[0])) == (kind, names, first)


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["1", "2", "1,2"], {}, "could be one class or several"),
        (["0.5", "1.5", "n/a"], {}, "rows.csv, line 4: The label 'n/a' is not a number"),
        (["yes", "no", "yse"], {"names": ["no", "yes"]}, "line 4: .*'yse'.*Did you mean 'yes'"),
        (["yes", "yes"], {}, "nothing to tell apart"),
    ],
)
def test_doubtful_labels_stop_a_run_before_training(tmp_path, labels, settings, expected):
    rows = write_csv(
        tmp_path / "rows.csv", [(f"text {n}", label) for n, label in enumerate(labels)]
    )
    data = {"things": {"train": rows}}
    job = job_of(write_recipe(tmp_path, task="text-classification", data=data, labels=settings))
    with pytest.raises(InputError, match=expected):
        infer_config(job, run_until(job, "transform")["transform"])
