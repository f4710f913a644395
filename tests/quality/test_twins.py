"""Near twins in the scores: those of test inputs in train, and those within the test set."""

import json
import random
import string
from dataclasses import asdict, replace
from types import SimpleNamespace

import pyarrow as pa
import pytest
import yaml
from in_process import train_here
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.api.hub_card.card import hub_card
from corpusmill.api.hub_card.scores import Score
from corpusmill.data.hashing import table_hashes
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.comparison import Comparison
from corpusmill.evaluation.results import Result, count_units, propagate_trained_on, read_results
from corpusmill.evaluation.twin_note import twin_note
from corpusmill.evaluation.user_file import UserFile
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.preprocessing.twin_clusters import twin_leaders
from corpusmill.report import DataReport
from corpusmill.steps import finetune
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.gate_checks import check_evidence
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_page
from corpusmill.steps.run_scores import run_scores
from corpusmill.tracking.connection import connect
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.registry import ModelRegistry

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})
ROWS = labelled_rows(340)
TRAIN, VARIED = ROWS[:300], ROWS[300:]


def words(count, seed):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(count))


def leaders_of(rows, task=TextClassification):
    table = pa.Table.from_pylist(rows)
    hashes = pa.array(table_hashes(task.input_key(table)))
    return twin_leaders(task, [table.append_column("_input", hashes)])


def units(texts):
    return len(texts) - len(leaders_of([{"text": text} for text in texts]))


@pytest.mark.parametrize("length", [12, 60])
def test_tickets_from_one_template_are_one_unit(length):
    assert units([f"{words(length, 0)} ticket {number}" for number in range(500)]) == 1


def test_a_chain_of_twins_stays_many_units_in_any_order():
    chain = words(340, 0).split()
    rows = [{"text": " ".join(chain[start : start + 40])} for start in range(300)]
    leaders = leaders_of(rows)
    # Each is a twin of the next four or so, and a leader takes those on both its sides.
    assert 300 / 9 <= len(rows) - len(leaders) <= 300 / 4
    assert leaders_of(rows[::-1]) == leaders
    assert not leaders.keys() & set(leaders.values())


@pytest.mark.parametrize(
    ("task", "row_of"),
    [
        (QuestionAnswering, lambda shared, own: {"question": own, "context": shared}),
        (TextClassification, lambda shared, own: {"text": f"{shared}\n{own}\nAnswer:"}),
        (
            CausalLM,
            lambda shared, own: {
                "messages": [
                    {"role": "system", "content": shared},
                    {"role": "user", "content": own},
                    {"role": "assistant", "content": "Yes."},
                ]
            },
        ),
    ],
)
def test_a_shared_context_makes_no_twins_and_hides_none(task, row_of):
    rows = [row_of(words(300, number % 2), words(8, 10 + number)) for number in range(40)]
    assert not leaders_of(rows, task)
    assert len(leaders_of([*rows, row_of(words(300, 0), f"{words(8, 10)}s")], task)) == 1


def result(number, **more):
    return Result("all", number, f"{number:x}", {}, "cat", "cat", {}, **more)


def test_twins_join_groups_without_merging_them_or_leaving_rows_out():
    # Every customer has a ticket of their own, and one that is a twin of ticket 0.
    own = [result(100 + n, group=f"customer {n}") for n in range(12)]
    alike = [result(n, group=f"customer {n}", twin_of="0" if n else None) for n in range(12)]
    assert (count_units(alike), count_units(alike + own)) == (1, 12)
    marked = propagate_trained_on([result(0, trained_on=True), result(1, twin_of="0")])
    assert [each.trained_on for each in marked] == [True, False]


def test_results_that_were_stored_without_twins_are_resampled_by_the_candidates_units(tmp_path):
    ours = [result(n, twin_of="0" if 0 < n < 25 else None) for n in range(30)]
    stored = [asdict(replace(each, prediction="dog")) for each in ours]
    lines = [json.dumps({k: v for k, v in each.items() if k != "twin_of"}) for each in stored]
    (tmp_path / "predictions.jsonl").write_text("\n".join(lines))
    comparison = Comparison(CLASSIFIER, "accuracy", ours, read_results(tmp_path))
    assert (len(comparison.results), comparison.unit_count) == (30, 6)
    assert not comparison.is_possible


@pytest.fixture
def recipe(tmp_path, tiny_bert, private_home, module_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    monkeypatch.setattr(finetune, "train_in_child", train_here)

    def recipe(test, *more_train):
        files = [
            write_csv(tmp_path / f"train{number}.csv", rows)
            for number, rows in enumerate((TRAIN + LEAKED, *more_train))
        ]
        return write_recipe(
            tmp_path,
            name=tmp_path.name,
            task="text-classification",
            data={"things": {"train": files, "test": write_csv(tmp_path / "test.csv", test)}},
            holdout=False,
            checks={"max_unknown": None},
            tokenizer={"mode": "keep"},
            model={"base": tiny_bert},
            train={"steps": 80, "learning_rate": 0.005},
        )

    return recipe


# Their twins in the test set have another label, so the model gets those wrong.
LEAKED = [(f"<b>dog</b> {words(6, number)}", "animal") for number in range(10)]
TWINS = [(f"{text}s", "fruit") for text, _ in LEAKED]
TEMPLATED = [(f"the pear {words(8, 99)} {number}", "fruit") for number in range(30)]


def run(recipe, *overrides):
    job = job_of(recipe, *overrides)
    done = run_until(job, "evaluate", check=True)
    return SimpleNamespace(job=job, done=done, scores=run_scores(job, done))


def test_a_run_gives_the_score_without_the_twins_beside_the_full_one(recipe, tmp_path):
    job, done, scores = vars(run(recipe(VARIED + TWINS + TEMPLATED))).values()
    twins, results = scores["near_twins"], read_results(done["evaluate"].folder)
    right = [each.prediction == each.reference for each in results]
    assert (twins["test_inputs"], twins["in_train"], twins["rows_left"]) == (80, 10, 70)
    assert scores["metrics"]["accuracy"] == pytest.approx(sum(right) / 80)
    assert twins["metrics"]["accuracy"] == pytest.approx(sum(right[:40] + right[50:]) / 70)
    assert twins["metrics"]["accuracy"] > scores["metrics"]["accuracy"]
    assert [scores["test_rows"][key] for key in ("scored", "inputs", "near_twins")] == [80, 51, 29]

    note = twin_note(twins, scores["metrics"])
    assert note.startswith("10 of 80 test inputs (12.5%) have a near twin in train. Without them")
    page = evaluation_page(job, done, scores)
    assert note in page and "train0.csv</bdi>, line 3" in page
    assert "&lt;b&gt;dog&lt;/b&gt;" in page and "<b>" not in page

    publisher = Publisher(job, "flow run", "its name", done)
    publisher.publish(done, scores=scores)
    logged = connect().get_run(publisher.run_id).data.metrics
    assert logged["twins_in_train"] == 10
    assert logged["without_twins.accuracy"] == twins["metrics"]["accuracy"]
    assert (
        "on 51 test inputs (near twins count once)" in register(job, done, publisher.run_id).reason
    )
    registry = ModelRegistry(job.recipe.name, job.store)
    record = yaml.safe_load(registry.card(registry.version(1)))
    model = done["finetune"].folder / "model"
    assert twin_note(record["near_twins"], record["scores"]) == note
    assert "have a near twin in train" in hub_card(model, record, [Score("things", "f1", 1)])

    on_file = evaluate_file(str(model), UserFile(str(tmp_path / "test.csv")))
    assert (on_file["test_rows"]["inputs"], on_file["intervals"]) == (51, scores["intervals"])


def test_it_is_said_plainly_if_too_few_rows_have_no_twin(recipe):
    scores = run(recipe(VARIED[:3] + TWINS)).scores
    assert scores["near_twins"]["metrics"] == {}
    assert "That leaves 3 rows, too" in twin_note(scores["near_twins"], scores["metrics"])


def test_new_training_rows_hash_only_their_shard_and_score_no_champion(recipe, module_home):
    first = run(recipe(VARIED + TWINS))
    sketched = set(module_home.glob("store/artifacts/sketch-shard/*"))
    text, label = max(VARIED, key=lambda row: len(row[0]))
    job = job_of(recipe(VARIED + TWINS, [(f"{text}s", label)]))
    data = run_until(job, "transform")["transform"]
    assert len(PreparedData(data).twins["in_train"]) == 11
    assert len(set(module_home.glob("store/artifacts/sketch-shard/*")) - sketched) == 1
    assert not RivalStep(job, first.done["finetune"]).run({"transform": data})[1]


def test_the_data_report_has_the_count_and_a_cure_that_works(recipe):
    def report(*overrides):
        job = job_of(recipe(VARIED + TWINS), *overrides)
        return DataReport(job, run_until(job, "transform")["transform"])

    (warning,) = report().warnings()
    assert "10 of 50 test inputs" in warning and "`checks.remove_overlap: near`" in warning
    assert "| 50 | 10 | 50 |" in report().markdown()
    assert "| 50 | 0 | 50 |" in report("checks.remove_overlap=near").markdown()


def test_a_test_set_of_twins_stops_the_run_before_training(recipe):
    def check(test):
        check_evidence(run_until(job_of(recipe(test)), "transform")["transform"])

    check(VARIED[:9] + TEMPLATED)
    with pytest.raises(InputError, match="Near twins count once, so the 38 test inputs count as 9"):
        check(VARIED[:8] + TEMPLATED)
