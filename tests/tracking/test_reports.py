"""The scores and tables of an evaluation, and what the evaluate step's key covers."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings, strategies
from workshop import classifier_recipe

from corpusmill.evaluation.confusion import draw_confusions
from corpusmill.evaluation.locations import Location
from corpusmill.evaluation.ranking import rank
from corpusmill.evaluation.reports import as_table, write_reports
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.scores import summarise
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.store import Artifact

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})
LOCATIONS = {"all": [Location("rows.csv", "line", n + 2) for n in range(2300)]}
KEY_OF_A_CHAMPION = """
import sys
from pathlib import Path
from corpusmill import load_recipe
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.finetune import write_export_config
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.order import run_until
from corpusmill.store import Artifact

recipe, export = map(Path, sys.argv[1:])
today = resolve_job(load_recipe(recipe))
inputs = run_until(today, "transform")
if not export.exists():
    then = resolve_job(load_recipe(recipe, ["transforms=[shout]"]))
    write_export_config(export / "model", then, inputs["transform"])
print(RivalStep(today, Artifact.of(export)).key(inputs).digest)
"""


def answers(corpus, right, wrong, first=0):
    predicted = ["yes"] * right + ["no"] * wrong
    return [
        Result(corpus, n, f"{n:x}", {"text": f"text {n}"}, answer, "yes", {"score": 0.9})
        for n, answer in enumerate(predicted, start=first)
    ]


def texts_of(svg):
    return [node.text for node in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_intervals_agree_with_the_binomial_and_need_ten_inputs():
    summary = summarise(CLASSIFIER, answers("large", 800, 200) + answers("tiny", 4, 4))
    reach = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    large, tiny = (summary["intervals_by_corpus"][name]["accuracy"] for name in ("large", "tiny"))
    assert large == pytest.approx([0.8 - reach, 0.8 + reach], abs=0.004)
    assert tiny is None
    assert summary["metrics_by_corpus"]["tiny"]["accuracy"] == 0.5


def test_the_worst_come_first_and_equal_results_give_equal_bytes(tmp_path):
    results = answers("all", 1200, 1100)
    results[-1] = replace(results[-1], measures={"score": 0.99})
    summary = summarise(CLASSIFIER, results)
    for name in "ab":
        write_reports(CLASSIFIER, results, summary, LOCATIONS, tmp_path / name)
    reports = Artifact.of(tmp_path / "a")
    assert reports.files == Artifact.of(tmp_path / "b").files
    worst = reports.read_json("reports/worst.json")
    assert worst["columns"] == [
        "text",
        "prediction",
        "reference",
        "score",
        "corpus",
        "file",
        "line",
    ]
    assert worst["data"][0] == ["text 2299", "no", "yes", 0.99, "all", "rows.csv", 2301]
    assert len(worst["data"]) == 1000
    assert "1200" in texts_of(tmp_path / "a" / "reports" / "confusion.svg")


def test_translations_get_signatures_and_no_class_reports(tmp_path):
    pairs = [("ein roter Hund", "ein roter Hund"), ("eine Katze", "ein alter Hund")]
    results = [
        Result("all", n, f"{n:x}", {"source": "x"}, predicted, [wanted], {})
        for n, (predicted, wanted) in enumerate(pairs)
    ]
    summary = summarise(Seq2Seq({}), results)
    assert "tok:13a" in summary["signatures"]["bleu"]
    write_reports(Seq2Seq({}), results, summary, LOCATIONS, tmp_path)
    reports = Artifact.of(tmp_path)
    assert list(reports.under("reports")) == ["reports/scores.json", "reports/worst.json"]
    assert [row[1] for row in reports.read_json("reports/worst.json")["data"]] == ["eine Katze"]


@settings(max_examples=40)
@given(
    strategies.recursive(
        strategies.none() | strategies.booleans() | strategies.floats() | strategies.text(),
        lambda inner: strategies.lists(inner) | strategies.dictionaries(strategies.text(), inner),
        max_leaves=5,
    )
)
def test_any_json_makes_a_plain_cell_that_a_browser_parses(value):
    table = as_table([{"prediction": value}])
    assert isinstance(table["data"][0][0], str | float)
    json.dumps(table, allow_nan=False)


def test_labels_stay_text_in_the_plot(tmp_path):
    labels = ["$5 to $10", r"$\frac{$", "<script>&", "日本語", "_hidden"]
    confusions = Counter({(label, labels[0]): 1 for label in [*labels, "bell\x07"]})
    draw_confusions(confusions, tmp_path / "plot.svg")
    assert {*labels, r"bell\x07"} <= set(texts_of(tmp_path / "plot.svg"))


def test_of_very_many_classes_the_most_confused_are_drawn(tmp_path):
    confusions = Counter({(f"c{n}", f"c{n}"): 1 for n in range(5000)} | {("c4998", "c4999"): 3})
    draw_confusions(confusions, tmp_path / "plot.svg")
    texts = texts_of(tmp_path / "plot.svg")
    assert {"c4998", "c4999"} <= set(texts)
    assert any("the 100 most confused of 5,000" in text for text in texts)


def test_variants_are_ranked_on_the_inputs_that_all_share_and_none_trained_on():
    # It is right only on what it has seen, and on rows that the other was not asked about.
    seen = [replace(result, trained_on=True) for result in answers("all", 20, 0)]
    flattered = seen + answers("all", 0, 20, first=20) + answers("all", 99, 0, first=40)
    honest = answers("all", 0, 20) + answers("all", 10, 10, first=20)
    ranking = rank(CLASSIFIER, "accuracy", [flattered, honest])
    assert [(each.position, each.score, each.inputs) for each in ranking] == [
        (1, 0.5, 20),
        (0, 0.0, 20),
    ]


def test_a_champion_is_scored_anew_when_its_installed_transform_changes(tmp_path):
    site = tmp_path / "site"
    (site / "loud-1.dist-info").mkdir(parents=True)
    (site / "loud-1.dist-info" / "METADATA").write_text("Name: loud\nVersion: 1\n")
    entry = "[corpusmill.transforms]\nshout = loud:Shout\n"
    (site / "loud-1.dist-info" / "entry_points.txt").write_text(entry)
    path = os.pathsep.join([str(site), *sys.path])
    command = [sys.executable, "-c", KEY_OF_A_CHAMPION, classifier_recipe(tmp_path), "champion"]

    def key_with(method):
        (site / "loud.py").write_text(
            "from corpusmill.transforms import TextTransform\n"
            f"class Shout(TextTransform):\n    def change(self, text): return text.{method}()\n"
        )
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    assert key_with("upper") == key_with("upper") != key_with("swapcase")
