"""What is scored and what goes live, with small real models and a real MLflow."""

import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from in_process import train_here
from objectives import toys
from trained_models import translator_recipe
from workshop import FILLERS, TOPICS, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.data.hashing import row_hashes
from corpusmill.steps import finetune
from corpusmill.steps.order import cached_steps
from corpusmill.steps.register import register, rival_step
from corpusmill.steps.reports import evaluation_reports
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id

ROWS = labelled_rows(1200)
TRAIN, TEST = ROWS[:600], ROWS[600:800]


@pytest.fixture(autouse=True)
def in_one_process(private_home, module_home, monkeypatch):
    """One registry, and the real trainer without a new process's imports for each model."""
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    monkeypatch.setattr(finetune, "train_in_child", train_here)


@pytest.fixture
def run(request):
    """Takes a recipe through the steps and the gate, under a name that is this test's own."""
    name = "".join(filter(str.isalnum, request.node.name))[-90:]

    def through_the_gate(recipe, *overrides):
        job, done = job_of(recipe, f"name={name}", *overrides), {}
        for step in cached_steps(job):
            done[step.name], _ = step.run(done)
            step.check(done[step.name])
        rival = rival_step(job)
        rival_scores = rival and rival.run(done)[0].read_json("metrics.json")
        verdict = register(job, done, connect().create_run(experiment_id(name)).info.run_id)
        return SimpleNamespace(
            promoted=verdict.promoted,
            reason=verdict.reason,
            scores=done["evaluate"].read_json("metrics.json"),
            rival=rival_scores,
            reports=lambda: evaluation_reports(job, done),
            export=done["finetune"].folder / "model",
        )

    return through_the_gate


@pytest.fixture
def classifier(tmp_path, tiny_bert):
    def recipe(train=TRAIN, test=TEST, **settings):
        files = {"train": train, "test": test}
        data = {split: write_csv(tmp_path / f"{split}.csv", files[split]) for split in files}
        defaults = {
            "task": "text-classification",
            "data": {"things": data},
            "holdout": False,
            "model": {"base": tiny_bert},
            "train": {"steps": 120, "learning_rate": 0.005},
        }
        return write_recipe(tmp_path, **defaults | settings)

    return recipe


def from_config(model_type, **shape):
    return {
        "model": {"config": {"model_type": model_type, **shape}},
        "tokenizer": {"mode": "replace", "type": "word"},
    }


TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
NEW_BERT = from_config("bert", num_attention_heads=2, max_position_embeddings=32, **TINY)
NEW_GPT2 = from_config("gpt2", n_embd=32, n_layer=1, n_head=2, n_positions=32)


def test_a_classifier_that_knows_only_the_commonest_class_stays_out(run, classifier):
    draw = random.Random(0)
    noise = [(text, "usual" if draw.random() < 0.9 else "rare") for text, _ in ROWS]
    outcome = run(classifier(noise[:600], noise[600:], **NEW_BERT), "train.steps=30")
    assert outcome.scores["metrics"]["accuracy"] > 0.85
    assert not outcome.promoted and "the most frequent class" in outcome.reason
    assert outcome.scores["unpredicted_classes"] == ["rare"]


def test_macro_f1_lets_a_useful_model_of_a_rare_class_pass(run, classifier):
    rows = [(text, "rare" if "plum" in text else "usual") for text, _ in ROWS]
    outcome = run(classifier(rows[:600], rows[600:]))
    assert outcome.promoted and outcome.reason.startswith("Its f1 is")


def scores(count):
    draw = random.Random(0)
    return [{"text": text, "label": draw.random()} for text, _ in ROWS[:count]]


def unordered_words(count):
    draw, words = random.Random(0), [*FILLERS, *toys.NOUNS]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [{"text": " ".join(draw.choices(words, weights, k=12))} for _ in range(count)]


@pytest.mark.parametrize(
    ("task", "rows", "model", "trivial"),
    [
        ("text-classification", scores(300), NEW_BERT, "the mean"),
        ("token-classification", toys.tagged_rows(300), NEW_BERT, "no entity"),
        ("question-answering", toys.questions(300, unanswerable=0.7), NEW_BERT, "never answering"),
        ("masked-lm", unordered_words(300), NEW_BERT, "a unigram model"),
        ("causal-lm", unordered_words(300), NEW_GPT2, "a unigram model"),
        ("token-detection", unordered_words(300), NEW_BERT, "suspecting every word alike"),
    ],
    ids=["regression", "tagging", "reading", "masked", "causal", "detection"],
)
def test_a_first_model_that_learnt_nothing_stays_out(run, tmp_path, task, rows, model, trivial):
    # After these few steps a tagger tags nothing, and a language model knows the frequent words.
    recipe = toys.recipe_for(tmp_path, task, rows, None, 12, holdout={"test": 0.3}, **model)
    outcome = run(recipe)
    assert not outcome.promoted and f"the trivial answer ({trivial})" in outcome.reason


def test_a_language_model_that_uses_context_beats_the_unigram_model(run, tmp_path):
    outcome = run(toys.recipe_for(tmp_path, "causal-lm", toys.paired_texts(), None, 80, **NEW_GPT2))
    assert outcome.promoted and "a unigram model" in outcome.reason


def test_a_rewriter_must_beat_copying_its_source(run, tmp_path):
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    rows = [{"source": text, "target": f"{text} here"} for text, _ in ROWS[:300]]
    outcome = run(
        toys.recipe_for(tmp_path, "seq2seq", rows, None, 20, **from_config("t5", **shape))
    )
    assert not outcome.promoted and "copying the source" in outcome.reason


def mistaken(rows):
    """A model of these is right on tools and animals, and on only half of the fruit."""
    return [(text, "tool" if "pear" in text or "plum" in text else label) for text, label in rows]


def test_a_model_that_lost_a_class_stays_out_until_the_recipe_drops_it(run, classifier):
    assert run(classifier(mistaken(TRAIN))).promoted
    cut = [[row for row in rows if row[1] != "animal"] for rows in (TRAIN, TEST)]
    outcome = run(classifier(*cut))
    assert outcome.scores["metrics"]["accuracy"] > outcome.rival["metrics"]["accuracy"] + 0.1
    assert not outcome.promoted and "lacks a class that version 1 has: 'animal'" in outcome.reason
    # Naming the class gives it an output, but no training rows.
    named = run(classifier(*cut, labels={"names": list(TOPICS)}))
    assert not named.promoted and "'animal'" in named.reason
    assert run(classifier(*cut, labels={"map": {"animal": None}})).promoted


def test_a_champions_answers_are_merged_as_the_classes_are(run, classifier):
    assert run(classifier()).promoted
    merged = run(classifier(labels={"map": {"animal": "alive", "fruit": "alive"}}))
    assert merged.rival["metrics"]["accuracy"] > 0.95
    assert not merged.promoted and "lacks" not in merged.reason


def test_a_model_that_lost_a_corpus_stays_out_until_the_recipe_drops_it(run, classifier, tmp_path):
    more = {"train": write_csv(tmp_path / "more.csv", mistaken(ROWS[800:1100]))}
    tested = {"test": write_csv(tmp_path / "few.csv", ROWS[1100:])}
    things = {"train": "train.csv", "test": "test.csv"}
    first = classifier(mistaken(TRAIN), data={"things": things, "more": more | tested})
    assert run(first).promoted
    unlimited = {"checks": {"max_shrink": None}}
    outcome = run(classifier(data={"things": things, "more": tested}, **unlimited))
    assert not outcome.promoted and "trained on no row of 'more'" in outcome.reason
    assert run(classifier()).promoted


def test_a_model_that_lost_a_language_stays_out(run, tmp_path, tiny_t5):
    recipe = translator_recipe(tmp_path, tiny_t5)
    assert run(recipe, "data.pairs.languages={source: en, target: de}").promoted
    outcome = run(recipe, "data.pairs.languages={source: en, target: nl}", "train.steps=1")
    assert not outcome.promoted and "lacks en to de" in outcome.reason


def test_copies_of_one_test_row_promote_nothing(run, classifier):
    pears = [row for row in TEST if "pear" in row[0]]
    others = [row for row, changed in zip(TEST, mistaken(TEST), strict=True) if row == changed]
    test = others + pears[:1] * 40
    assert run(classifier(mistaken(TRAIN), others)).promoted
    outcome = run(classifier(TRAIN, test))
    assert not outcome.promoted and f"on {len(others) + 1} test inputs" in outcome.reason


def test_groups_are_what_the_gate_counts(run, classifier, tmp_path):
    recipe = classifier(holdout={"group_by": "customer", "valid": 0})
    for split, rows in (("train", TRAIN), ("test", TEST)):
        grouped = [(*row, f"{split} {n % 4}") for n, row in enumerate(rows)]
        write_csv(tmp_path / f"{split}.csv", grouped, ("text", "label", "customer"))
    outcome = run(recipe)
    assert not outcome.promoted and "only 4 test groups" in outcome.reason


def test_rows_that_the_scored_model_trained_on_are_in_no_score(run, classifier):
    first = run(classifier(mistaken(TRAIN)))
    recipe = classifier(test=TEST + mistaken(TRAIN), model={"base": first.export})
    again = run(recipe, "train=false", "data.things.train=null")
    assert again.scores["metrics"] == pytest.approx(first.scores["metrics"])
    assert (again.scores["test_rows"]["trained_on"], again.scores["test_rows"]["scored"]) == (
        600,
        200,
    )


def test_an_untrained_first_model_is_not_compared_with_itself(run, classifier):
    first = run(classifier())
    recipe = classifier(model={"base": first.export})
    outcome = run(recipe, "name=as-it-is", "train=false")
    assert outcome.promoted and "untuned base" not in outcome.reason
    assert rival_step(job_of(recipe, "name=other", "train=false")) is None


def test_a_model_scored_on_its_own_training_rows_stays_out(run, classifier):
    outcome = run(classifier(TRAIN, TRAIN, checks={"remove_overlap": False}))
    assert outcome.scores["metrics"]["accuracy"] > 0.95
    assert not outcome.promoted and "trained on every test row" in outcome.reason


def test_every_class_is_listed_whether_tested_or_predicted_or_not(run, classifier):
    test = [row for row in TEST if row[1] != "tool"] + [("my new red", "colour")]
    outcome = run(classifier(test=test))
    table = outcome.reports().read_json("reports/classes.json")
    assert sorted(row[0] for row in table["data"]) == ["animal", "colour", "fruit", "tool"]
    notes = {row[0]: row[table["columns"].index("note")] for row in table["data"]}
    assert (notes["tool"], notes["colour"]) == ("never tested", "never predicted")
    assert outcome.scores["untested_classes"] == ["tool"]


@pytest.fixture(scope="module")
def tiny_gpt2(tmp_path_factory):
    return toys.save_tiny_gpt2(tmp_path_factory.mktemp("gpt2"))


def test_a_chat_model_of_the_first_release_is_not_scored_on_prompts_that_it_saw(
    run, tmp_path, tiny_gpt2
):
    def chat(prompt, response):
        turns = {"user": prompt, "assistant": response}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

    rows = [chat(text, answer) for text, _ in TEST[:30] for answer in ("a tool", "a fruit")]
    recipe = toys.recipe_for(tmp_path, "causal-lm", rows, tiny_gpt2, 1, holdout=False)
    old = shutil.copytree(run(recipe).export, tmp_path / "old")
    # That release hashed a conversation with its answer. This model saw one answer to 10 prompts.
    np.save(old / "corpusmill/trained_on.npy", row_hashes(toys.table(*rows[:20:2]), ["messages"]))
    outcome = run(recipe, f"model.base={old}", "train=false", "data.rows={test: rows.jsonl}")
    counts = outcome.scores["test_rows"]
    assert (counts["trained_on"], counts["scored"], counts["inputs"]) == (20, 40, 20)


PATTERN = "evaluate.answer_pattern=animal|fruit|tool"


def test_a_champion_without_a_pattern_is_scored_with_the_challengers(run, tmp_path, tiny_gpt2):
    def recipe(rows, steps):
        return toys.recipe_for(tmp_path, "causal-lm", rows, tiny_gpt2, steps, rate=0.003)

    rows = toys.instructions()
    assert run(recipe([{**row, "target": "a tool"} for row in rows], 30)).promoted
    outcome = run(recipe(rows, 300), PATTERN)
    assert 0.15 < outcome.rival["metrics"]["exact_match"] < 0.5
    assert outcome.promoted and outcome.reason.startswith("Its exact_match")


def test_a_corpus_that_the_pattern_misses_stops_the_run_before_training(
    run, tmp_path, tiny_gpt2, monkeypatch
):
    other = [(text, "was here") for text, _ in TEST]
    data = {
        "rows": {"train": "rows.jsonl", "test": "rows-test.csv"},
        "other": {"test": write_csv(tmp_path / "other.csv", other, ("source", "target"))},
    }
    write_csv(tmp_path / "rows-test.csv", TRAIN[:50], ("source", "target"))
    recipe = toys.recipe_for(tmp_path, "causal-lm", toys.instructions(), tiny_gpt2, 1, data=data)
    monkeypatch.setattr(finetune, "train_in_child", lambda *_: pytest.fail("It went on to train."))
    with pytest.raises(InputError, match="no answer in any test row of 'other'"):
        run(recipe, PATTERN)
