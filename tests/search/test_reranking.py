"""A reranker learns from plain pairs, is scored on BM25's candidates, and loads in CrossEncoder."""

import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy_search import DOCUMENTS, search_pairs, search_recipe, write_beir, write_jsonl
from trained_models import summary, weights
from workshop import job_of

from corpusmill import InputError, load_model
from corpusmill.data.shards import write_shard
from corpusmill.evaluation.scores import METRICS
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives.common.collection import Collection, document_hashes, in_hex
from corpusmill.objectives.reranking import Reranking
from corpusmill.steps import finetune
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.order import run_until
from corpusmill.steps.search_baseline import search_scores
from corpusmill.training.fitting import fit
from corpusmill.training.spec import StoppedError

pytestmark = pytest.mark.usefixtures("in_process")
TEXTS = list(DOCUMENTS.values())
LONG = " ".join(TEXTS)
PAIRS = [*(pair[:2] for pair in search_pairs(4)), ("puppy garden", LONG), (LONG, TEXTS[0])]


@pytest.fixture(autouse=True)
def one_store(private_home, module_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))


@pytest.fixture(scope="module")
def recipe(tmp_path_factory, search_bert):
    """Each document has a shorter, outdated version, which BM25 prefers and no judgement names."""
    folder = tmp_path_factory.mktemp("reranking")
    beir = write_beir(folder / "beir", train=100, dev=20, test=30)
    current = [{"_id": f"d{n}", "text": f"{text} today"} for n, text in enumerate(TEXTS)]
    outdated = [{"_id": f"old{n}", "text": text} for n, text in enumerate(TEXTS)]
    write_jsonl(beir / "corpus.jsonl", current + outdated)
    data = {"things": {"format": "beir", "train": "beir"}}
    train = {"steps": 60, "batch_size": 24, "learning_rate": 0.005}
    return search_recipe(folder, search_bert, "reranking", data=data, train=train)


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


def our_scores(export, pairs):
    return np.array([answer["prediction"] for answer in load_model(export).predict(pairs)])


def scores_of(artifact):
    return artifact.read_json(METRICS)["metrics"]


def test_it_learns_from_pairs_alone_and_beats_bm25(recipe):
    job = job_of(recipe)
    done = run_until(job, "evaluate")
    export, bm25 = done["finetune"].folder / "model", search_scores(job, done, None)["baseline"]
    assert bm25["beaten"]
    assert scores_of(done["evaluate"])["recall_at_20"] == bm25["metrics"]["recall_at_20"] > 0.9
    pairs = [("pony garden", text + end) for end in (" today", "") for text in TEXTS]
    current, outdated = np.split(our_scores(export, pairs), 2)
    assert (current > outdated).all()
    # The validation rows have no negatives of their own.
    assert summary(export)["curve"][-1]["values"]["valid_loss"] > 0


@pytest.mark.parametrize("settings", [(), ("model.lora=true", "model.max_length=12")])
def test_cross_encoder_gives_the_same_scores(recipe, settings):
    from sentence_transformers import CrossEncoder

    export = export_of(recipe, *settings, *(["train.steps=4"] if settings else []))
    assert all(answer["truncated"] for answer in load_model(export).predict(PAIRS[-2:]))
    theirs = CrossEncoder(str(export), device="cpu").predict(PAIRS)
    np.testing.assert_allclose(our_scores(export, PAIRS), theirs, atol=1e-4)


def test_a_base_that_is_a_reranker_keeps_its_head_and_is_the_rival(recipe):
    first = run_until(job_of(recipe), "evaluate")
    base = first["finetune"].folder / "model"
    kept = weights(export_of(recipe, f"model.base={base}", "train=false"))
    assert torch.equal(kept["classifier.weight"], weights(base)["classifier.weight"])
    rival = RivalStep(job_of(recipe, f"model.base={base}"), None).run(first)[0]
    assert scores_of(rival) == scores_of(first["evaluate"])


def test_a_plain_encoder_cannot_be_scored_untrained(recipe):
    with pytest.raises(InputError, match="must be a reranker with one output"):
        export_of(recipe, "train=false")


def test_only_bm25s_first_20_are_ranked(tmp_path):
    class ByLength:
        def predict(self, rows):
            return [{"prediction": len(text)} for text in rows["positive"].to_pylist()]

    # BM25 prefers the short ones.
    documents = pa.array([f"garden{' filler' * count}" for count in range(30)])
    write_shard(pa.table({"positive": documents}), tmp_path / "shard")
    found = Reranking({}).rank(["garden", "sea"], Collection([tmp_path / "shard"]), ByLength())
    expected = in_hex(document_hashes(documents))[:20][::-1]
    assert [answer["prediction"] for answer in found] == [expected, []]


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_loss_is_a_softmax_over_each_rows_own_documents(search_bert, smoothing):
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(search_bert, num_labels=1).eval()
    tokenizer, objective = load_tokenizer(search_bert), Reranking({})
    rows = {
        "query": ["puppy", "pony", "pony"],
        "positive": TEXTS[:3],
        "negative": [TEXTS[10:19], [TEXTS[2], TEXTS[20]], [TEXTS[21]] * 2],
    }
    lists = [
        ("puppy", [TEXTS[0], *TEXTS[10:17]]),
        ("puppy", [TEXTS[0], *TEXTS[17:19]]),
        ("pony", [TEXTS[1], TEXTS[20]]),
        ("pony", [TEXTS[2], TEXTS[21]]),
    ]
    expected = []
    for query, texts in lists:
        inputs = tokenizer([query] * len(texts), texts, padding=True, return_tensors="pt")
        logits, first = model(**inputs).logits.T, torch.tensor([0])
        expected.append(torch.nn.functional.cross_entropy(logits, first, label_smoothing=smoothing))
    examples = objective.encode(pa.table(rows), tokenizer, None, 32)
    for start in (0, 3):
        loss = objective.loss(model, objective.collate(examples[start:], tokenizer), smoothing)
        torch.testing.assert_close(loss, sum(expected[start:]))


def test_a_stopped_run_resumes_to_the_same_weights(recipe, tmp_path, monkeypatch):
    settings = "train.steps=16", "train.early_stopping=20"
    expected = weights(export_of(recipe, *settings))

    def stopped_at_step_7(spec, _on_curve):
        stop = threading.Event()
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        fit(spec, stop, lambda _, step=None, **__: step == 7 and stop.set())

    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path))
    monkeypatch.setattr(finetune, "train_in_child", stopped_at_step_7)
    with pytest.raises(StoppedError):
        export_of(recipe, *settings)
    export = export_of(recipe, *settings)
    assert summary(export)["resumed_from_step"] == 7
    assert all(torch.equal(value, expected[name]) for name, value in weights(export).items())
