"""Training an embedding model through the steps, and what its export keeps of the base."""

import json
import shutil
import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
from toy_search import DOCUMENTS, search_pairs, search_recipe, write_pairs
from trained_models import summary, weights
from transformers import AutoModel, AutoTokenizer
from workshop import job_of

import corpusmill
from corpusmill import InputError, load_recipe
from corpusmill.inference.predictor import Predictor
from corpusmill.models.embedding_config import EmbeddingConfig
from corpusmill.objectives.embedding import Embedding
from corpusmill.recipe.champion import Champion
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.training.fitting import fit
from corpusmill.training.memory_budget import MemoryBudget, MemoryPlan
from corpusmill.training.spec import StoppedError

pytestmark = pytest.mark.usefixtures("in_process")
QUERIES = [pair.query for pair in search_pairs(3)]
TEXTS = [*list(DOCUMENTS.values())[:3], " ".join(DOCUMENTS.values())]
SHORT = "train.steps=6"


@pytest.fixture(autouse=True)
def one_store(private_home, module_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))


@pytest.fixture(scope="module")
def elaborate(tmp_path_factory, search_bert):
    """A base with every convention, as sentence-transformers saves it."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    layers = [
        modules.Transformer(str(search_bert), max_seq_length=12),
        modules.Pooling(32, pooling_mode=("mean", "max"), include_prompt=False),
        modules.Dense(64, 16),
        modules.Normalize(),
    ]
    prompts = {"query": "please find ", "document": "plain "}
    folder = tmp_path_factory.mktemp("elaborate")
    SentenceTransformer(modules=layers, prompts=prompts, device="cpu").save(str(folder))
    return folder


def artifact_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"]


def export_of(recipe, *overrides):
    return artifact_of(recipe, *overrides).folder / "model"


def our_vectors(export, untuned=None):
    predictor = Predictor(export, untuned=untuned)
    tables = pa.table({"query": QUERIES}), pa.table({"positive": TEXTS})
    answers = [each for rows in tables for each in predictor.evaluate_rows(rows, "things")]
    assert ["truncated" in answer for answer in answers] == [False] * 6 + [True]
    return np.array([answer["prediction"] for answer in answers])


def their_vectors(folder):
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(str(folder), device="cpu")
    return np.concatenate([peer.encode_query(QUERIES), peer.encode_document(TEXTS)])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_base_without_files_learns_with_mean_pooling_and_the_recipes_prompts(
    tmp_path, search_bert
):
    recipe = search_recipe(tmp_path, search_bert)
    export = export_of(recipe, "model.prompts={query: 'find '}", "train.steps=60")
    curve = [point["values"] for point in summary(export)["curve"]]
    losses = [values["valid_loss"] for values in curve if "valid_loss" in values]
    assert losses[-1] < losses[0] / 2
    conventions = EmbeddingConfig.read(export)
    assert (conventions.pooling, conventions.query_prompt) == (("mean",), "find ")
    assert_close(our_vectors(export), their_vectors(export))
    assert_close(np.linalg.norm(our_vectors(export), axis=1), 1)


def test_the_bases_conventions_reach_the_export_the_rival_and_the_next_model(tmp_path, elaborate):
    recipe = search_recipe(tmp_path, elaborate)
    export, of_base = export_of(recipe, SHORT, "model.lora=true"), their_vectors(elaborate)
    tuned = our_vectors(export)
    assert np.abs(tuned - of_base).max() > 1e-3
    assert_close(tuned, their_vectors(export))
    assert_close(our_vectors(export, untuned=elaborate), of_base)
    assert_close(their_vectors(export_of(recipe, "train=false")), of_base)
    assert_close(their_vectors(export_of(recipe, "train=false", f"model.base={export}")), tuned)


def test_a_loaded_base_keeps_its_conventions(tmp_path, elaborate):
    rows = [pair._asdict() for pair in search_pairs(30)]
    model = AutoModel.from_pretrained(elaborate), AutoTokenizer.from_pretrained(elaborate)
    for output in (tmp_path / "first", tmp_path / "second"):
        options = {"task": "embedding", "test": rows, "output": output, "train": False}
        model = corpusmill.finetune(model, None, **options)
    assert_close(their_vectors(output), their_vectors(elaborate))


def test_t5_is_exported_without_its_decoder(tmp_path, tiny_t5):
    export = export_of(search_recipe(tmp_path, tiny_t5), SHORT, "model.max_length=96")
    assert not any(name.startswith("decoder.") for name in weights(export))
    assert_close(our_vectors(export), their_vectors(export))


def test_prompts_and_module_files_are_in_the_key(tmp_path, elaborate):
    base = shutil.copytree(elaborate, tmp_path / "base")
    recipe = search_recipe(tmp_path, base, train=False)
    names = {artifact_of(recipe).name, artifact_of(recipe, "model.prompts={query: ''}").name}
    dense = base / "2_Dense/model.safetensors"
    dense.write_bytes(dense.read_bytes()[:-4] + bytes(4))
    assert len({*names, artifact_of(recipe).name}) == 3


def test_e5_gets_the_prompts_that_its_files_lack(tmp_path):
    recipe = load_recipe(search_recipe(tmp_path, "intfloat/e5-small-v2"))
    prompts = Embedding(Embedding.infer_config(recipe, [], {})).prompts
    assert prompts == {"query": "query: ", "positive": "passage: "}


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, search_bert, monkeypatch):
    recipe = search_recipe(tmp_path, search_bert, transforms=["tokendrop"])
    write_pairs(tmp_path / "pairs.csv", negatives=True)
    settings = "train.steps=20", "train.early_stopping=20"
    expected = weights(export_of(recipe, *settings))

    def stopped_at_step_7(spec, _on_curve):
        stop = threading.Event()
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        fit(spec, stop, lambda _, step=None, **__: step == 7 and stop.set())

    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "other home"))
    monkeypatch.setattr(finetune, "train_in_child", stopped_at_step_7)
    with pytest.raises(StoppedError):
        export_of(recipe, *settings)
    export = export_of(recipe, *settings)
    assert summary(export)["resumed_from_step"] == 7
    assert all(torch.equal(value, expected[name]) for name, value in weights(export).items())


def test_a_small_device_trains_the_same_weights(tmp_path, search_bert, monkeypatch):
    recipe = search_recipe(tmp_path, search_bert)
    # Unlike Adam, SGD does not magnify the rounding errors of gradients near 0.
    settings = SHORT, "train.learning_rate=0.5", "train.arguments={optim: sgd}"
    expected = weights(export_of(recipe, *settings))
    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "other home"))
    monkeypatch.setattr(MemoryBudget, "plan", lambda *_: MemoryPlan(True, micro_batch_tokens=200))
    torch.testing.assert_close(weights(export_of(recipe, *settings)), expected)


def test_a_warm_start_goes_on_from_the_champion(tmp_path, elaborate):
    recipe = search_recipe(tmp_path, elaborate)
    champion = artifact_of(recipe, SHORT, "model.lora=true")
    write_pairs(tmp_path / "pairs.csv", 520)
    job = job_of(recipe, SHORT, "model.lora=true", "train.warm_start=champion")
    pinned = Champion(version=1, digest=champion.digest("model"), stored=champion.name)
    warm = run_until(job.model_copy(update={"champion": pinned}), "finetune")["finetune"]
    export = warm.folder / "model"
    assert summary(export)["new_rows"] > 0
    assert_close(our_vectors(export), their_vectors(export))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.fsdp=true", "embedding does not support FSDP"),
        ("train.batch_size=1", "other rows of a batch"),
        ("model.teacher=other", r"model\.teacher: embedding does not take"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, search_bert, setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe(search_recipe(tmp_path, search_bert), [setting])


def test_a_base_whose_vectors_cannot_be_reproduced_is_refused_at_once(tmp_path, elaborate):
    base = shutil.copytree(elaborate, tmp_path / "base")
    (base / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "median"}))
    with pytest.raises(InputError, match=r"model\.base: .* pooling mode 'median'"):
        job_of(search_recipe(tmp_path, base))
