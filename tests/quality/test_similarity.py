"""`similarity` drops training pairs, and nothing else, by scores that are cached apart."""

import json
import random
import shutil

import pyarrow as pa
import pytest
import torch
import yaml
from transformers import BertConfig, BertModel, BertTokenizer, set_seed
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError, load_model
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.preprocessing.passes.similarity import SimilarityPass
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until
from corpusmill.tracking.model_card import model_card

WORDS = 200
MISALIGNED = range(0, 400, 10)


def save_encoder(folder, *, bilingual):
    """It averages word vectors. If bilingual, the words `en7` and `de7` share theirs."""
    words = [f"{language}{number}" for language in ("en", "de") for number in range(WORDS)]
    tokens = [*words, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    set_seed(0)
    shape = {"hidden_size": 192, "num_hidden_layers": 0, "max_position_embeddings": 16}
    model = BertModel(BertConfig(vocab_size=len(tokens), pad_token_id=len(words), **shape))
    with torch.no_grad():
        model.embeddings.position_embeddings.weight.zero_()
        model.embeddings.token_type_embeddings.weight.zero_()
        vectors = model.embeddings.word_embeddings.weight
        vectors[len(words) :] = 0
        if bilingual:
            vectors[WORDS : len(words)] = vectors[:WORDS]
    model.save_pretrained(folder)
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"), bilingual=True)


def sentence(language, numbers):
    return " ".join(f"{language}{number}" for number in numbers)


def pairs():
    draw, rows = random.Random(0), []
    for position in range(400):
        numbers = draw.sample(range(WORDS), 10)
        translated = numbers[5:] if position in MISALIGNED else numbers[:5]
        rows.append((sentence("en", numbers[:5]), sentence("de", translated)))
    return rows


def recipe_for(folder, transforms, rows=None, header=("source", "target"), **settings):
    write_csv(folder / "pairs.csv", rows or pairs(), header)
    settings = {"task": "seq2seq", "data": {"pairs": {"train": "pairs.csv"}}, **settings}
    return write_recipe(folder, transforms=transforms, **settings)


def prepared(recipe, *changes):
    job = job_of(recipe, *changes).model_copy(update={"store_folder": recipe.with_name("store")})
    return job, run_until(job, "transform", check=True)["transform"]


def rows_of(data, split="train", roles=("source", "target")):
    rows = pa.concat_tables(read_shard(shard.path) for shard in PreparedData(data).shards(split))
    return list(zip(*(rows[role].to_pylist() for role in roles), strict=True))


def test_only_misaligned_training_pairs_are_dropped(tmp_path, encoder):
    _, plain = prepared(recipe_for(tmp_path, []))
    _, filtered = prepared(recipe_for(tmp_path, [{"similarity": {"model": encoder}}]))
    misaligned = {pairs()[position] for position in MISALIGNED}
    assert rows_of(filtered) == [row for row in rows_of(plain) if row not in misaligned]
    for split in ("valid", "test"):
        assert misaligned & set(rows_of(filtered, split))
        assert filtered.digest(split) == plain.digest(split)


def test_it_compares_the_text_as_read_and_does_not_ship(tmp_path, encoder):
    prefix = {"prefix": {"src_prefix": sentence("en", [1] * 9)}}
    transforms = [prefix, "tokendrop", {"similarity": {"model": encoder}}]
    job, data = prepared(recipe_for(tmp_path, transforms, holdout=False))
    assert len(rows_of(data)) == 400 - len(MISALIGNED)
    assert "similarity" not in json.dumps(job.recipe.pipe("pairs").save(tmp_path / "export"))


def test_a_new_min_or_a_moved_folder_runs_no_model(tmp_path, encoder, monkeypatch):
    _, first = prepared(recipe_for(tmp_path, [{"similarity": {"model": encoder}}], holdout=False))
    monkeypatch.setattr(SimilarityPass, "prepare", lambda *_: pytest.fail("The model was loaded."))
    shutil.copytree(encoder, tmp_path / "moved")
    _, moved = prepared(recipe_for(tmp_path, [{"similarity": {"model": "moved"}}], holdout=False))
    assert moved.name == first.name
    lenient = [{"similarity": {"model": "moved", "min": -1}}]
    assert rows_of(prepared(recipe_for(tmp_path, lenient, holdout=False))[1]) == pairs()


def test_a_new_pooling_changes_the_encoders_digest_and_no_base_models(tmp_path, encoder):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    recipe = recipe_for(tmp_path, [{"similarity": {"model": "encoder"}}], model="encoder")
    (folder / "1_Pooling").mkdir()
    jobs = []
    for mode in ("mean", "max"):
        (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": mode}))
        jobs.append(job_of(recipe))
    assert len({job.pass_models[str(folder)].digest for job in jobs}) == 2
    shutil.rmtree(folder / "1_Pooling")
    assert {job.base.digest for job in jobs} == {PinnedBase.in_folder(folder).digest}


def test_the_report_shows_a_dropped_pair_redacted_with_its_line_and_score(tmp_path, encoder):
    rows = [("en1 en2 en3 ann@example.org", "de7 de8 de9"), *pairs()[1:10]]
    transforms = [{"similarity": {"model": encoder}}, "redact"]
    report = DataReport(*prepared(recipe_for(tmp_path, transforms, rows, holdout=False)))
    (line,) = (each for each in report.markdown().splitlines() if "de7 de8 de9" in each)
    for shown in ("dropped by similarity", r"pairs\.csv<br>line 2", r"similarity\: 0.1"):
        assert shown in line
    assert "example.org" not in report.markdown() + report.html()
    assert not report.warnings()


def test_a_long_pair_is_compared_whole(tmp_path, encoder):
    # The first 14 words, which are all that fit, have nothing in common.
    rows = [(sentence("en", range(60)), sentence("de", reversed(range(60))))]
    transforms = [{"similarity": {"model": encoder, "min": 0.95}}]
    assert rows_of(prepared(recipe_for(tmp_path, transforms, rows, holdout=False))[1]) == rows


def test_an_encoder_that_lacks_a_language_stops_the_run(tmp_path):
    model = save_encoder(tmp_path / "english", bilingual=False)
    for minimum in (0.45, 0.1):  # No pair is left, or a few.
        recipe = recipe_for(tmp_path, [{"similarity": {"model": model, "min": minimum}}])
        with pytest.raises(InputError, match="knows both languages"):
            prepared(recipe)
    (warning,) = DataReport(*prepared(recipe, "checks.max_dropped=null")).warnings()
    assert "knows both languages" in warning


def test_a_row_without_its_optional_second_text_is_kept(tmp_path, encoder):
    rows = [("en1", "de1", "a"), ("en2", "de3", "a"), ("en4", "", "b")]
    header, transforms = ("text", "text_pair", "label"), [{"similarity": {"model": encoder}}]
    recipe = recipe_for(
        tmp_path, transforms, rows, header, task="text-classification", holdout=False
    )
    assert rows_of(prepared(recipe)[1], roles=["text"]) == [("en1",), ("en4",)]


def test_single_texts_are_refused_before_the_model_is_loaded(tmp_path, encoder, monkeypatch):
    monkeypatch.setattr(SimilarityPass, "prepare", lambda *_: pytest.fail("The model was loaded."))
    rows, transforms = [("en1", "a"), ("en2", "b")], [{"similarity": {"model": encoder}}]
    recipe = recipe_for(tmp_path, transforms, rows, ("text", "label"), task="text-classification")
    with pytest.raises(InputError, match=r"needs two texts.*have text, label\. Remove it"):
        prepared(recipe)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("task=masked-lm", "needs two texts"),
        ("transforms=[docify, similarity]", "must come before 'docify'"),
        ("transforms=[similarity, {similarity: {model: other}}]", "two models"),
        ("transforms=[{similarity: {min: 45}}]", "min"),
        ("transforms=[{similarity: {model: ./absent}}]", r"similarity\.model: .*absent has no"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        job_of(recipe_for(tmp_path, ["similarity"]), change)


def test_a_trained_model_names_the_encoder_and_answers_without_it(tmp_path, encoder, tiny_bert):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    rows = [(*pair, "ab"[position % 2]) for position, pair in enumerate(pairs()[:40])]
    settings = {"task": "text-classification", "model": str(tiny_bert), "train": {"steps": 1}}
    header, transforms = ("text", "text_pair", "label"), [{"similarity": {"model": "encoder"}}]
    job = job_of(recipe_for(tmp_path, transforms, rows, header, holdout=False, **settings))
    done = run_until(job, "finetune")
    card = yaml.safe_load(model_card(job, done))
    assert card["similarity"]["pairs"]["digest"] == job.pass_models[str(folder)].digest
    shutil.rmtree(folder)
    model = load_model(done["finetune"].fetch("model"))
    assert len(model.predict([{"text": "en1", "text_pair": "de2"}])) == 1


def test_each_corpus_may_have_an_encoder_of_its_own_or_none(tmp_path, encoder):
    other = str(shutil.copytree(encoder, tmp_path / "other"))
    own = {"a": [{"similarity": {"model": encoder}}], "b": [{"similarity": {"model": other}}]}
    data = {name: {"train": "pairs.csv", "transforms": own.get(name, [])} for name in "abc"}
    _, data = prepared(recipe_for(tmp_path, [], data=data, holdout=False))
    assert len(rows_of(data)) == 3 * 400 - 2 * len(MISALIGNED)
