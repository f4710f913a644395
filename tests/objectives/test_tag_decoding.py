import shutil
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from objectives.toys import recipe_for, tagged_rows
from workshop import job_of

from corpusmill.api.hub_card.snippet import snippet
from corpusmill.inference.export_config import CALIBRATION_FILE, ExportConfig
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.common.entities import entities_in
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.token_classification.decoding import Decoder, Decoding, choose_decoding
from corpusmill.steps.order import run_until
from corpusmill.store import write_json

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
BIOES = ["O", "B-PER", "I-PER", "E-PER", "S-PER"]
ROWS = tagged_rows(30)


def written_again(tags, scheme):
    """The tags that the scheme gives to the entities in `tags`. Equal only if those are valid."""
    again = ["O"] * len(tags)
    for kind, start, end in entities_in(tags, True):
        prefixes = "B" + "I" * (end - start - 1)
        if scheme is BIOES:
            prefixes = prefixes[:-1] + "E" if end - start > 1 else "S"
        again[start:end] = [f"{prefix}-{kind}" for prefix in prefixes]
    return again


@given(st.sampled_from([BIO, BIOES]), st.integers(1, 4), st.integers(0, 10_000))
def test_the_tags_are_the_most_likely_valid_sequence(scheme, words, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(scheme)), words)
    named = {path: [scheme[n] for n in path] for path in product(range(len(scheme)), repeat=words)}
    valid = [path for path, tags in named.items() if tags == written_again(tags, scheme)]
    best = max(valid, key=lambda path: probabilities[range(words), path].prod())
    assert tuple(Decoder(scheme, Decoding(valid_sequences_only=True))(probabilities)) == best


def case(gold, entity_probability=0.9):
    rows = np.full((len(gold), len(BIO)), 1e-6)
    for row, tag in zip(rows, gold, strict=True):
        row[BIO.index(tag)] = 1 if tag == "O" else entity_probability
        row[0] = 1 if tag == "O" else 1 - entity_probability
    return Case(rows, gold, {})


@pytest.mark.parametrize(
    ("gold", "constrained"),
    [(["B-PER", "I-PER"], True), (["O", "I-PER"], False), (["O", "O"], False)],
    ids=["BIO", "IOB1", "no entity to tell by"],
)
def test_sequences_are_constrained_only_if_the_gold_ones_obey(gold, constrained):
    assert choose_decoding(BIO, True, [case(gold)] * 5).valid_sequences_only == constrained


def test_a_timid_tagger_gets_a_penalty_if_enough_entities_show_it():
    timid, sure = case(["O", "B-PER"], 0.3), case(["O", "B-PER"])
    decoding = choose_decoding(BIO, True, [timid] * 100)
    assert Decoder(BIO, decoding)(timid.prediction).tolist() == [0, 1]
    assert choose_decoding(BIO, True, [timid] * 99).outside_penalty == 0
    assert choose_decoding(BIO, True, [sure] * 100).outside_penalty == 0


def test_a_new_head_tags_before_any_tuning_and_follows_its_calibration(
    tmp_path, tiny_bert, in_process
):
    rows = tagged_rows(200)
    recipe = recipe_for(tmp_path, "token-classification", rows, tiny_bert, 12)
    done = run_until(job_of(recipe, "train.learning_rate=1e-9"), "evaluate")
    assert done["evaluate"].read_json("metrics.json")["metrics"]["f1"] > 0.5
    model = done["finetune"].folder / "model"
    assert ExportConfig.read(model).calibration["valid_sequences_only"]

    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    write_json(copy / CALIBRATION_FILE, {"format": 1, "outside_penalty": 1000})
    given = [{"tokens": row["tokens"]} for row in rows[:5]]
    for export, has_outside in ((model, True), (copy, False)):
        answers = Predictor(export).predict(given)
        assert any("O" in answer["tags"] for answer in answers) == has_outside


@pytest.mark.parametrize("scheme", [BIO, BIOES], ids=["BIO", "BIOES"])
def test_the_model_cards_program_decodes_alike(tmp_path, tiny_bert, in_process, scheme):
    rows = [{"tokens": row["tokens"][:1], "tags": [scheme[n % 5]]} for n, row in enumerate(ROWS)]
    recipe = recipe_for(tmp_path, "token-classification", rows, tiny_bert, 1, holdout=False)
    model = run_until(job_of(recipe), "finetune")["finetune"].folder / "model"
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    chosen = {"valid_sequences_only": True, "outside_penalty": 0.5}
    write_json(copy / CALIBRATION_FILE, {"format": 1, **chosen})
    program, names = snippet(copy, ExportConfig.read(copy), "rows"), {}
    exec(program.replace('folder = "."', f"folder = {str(copy)!r}"), names)
    given = [{"tokens": row["tokens"]} for row in ROWS]
    ours = [answer["tags"] for answer in Predictor(copy).predict(given)]
    assert [names["predict"](**each)["tags"] for each in given] == ours
    assert ours != [answer["tags"] for answer in Predictor(model).predict(given)]
