"""What only a CUDA device can show. benchmarks/on_gpu.py runs these without Prefect or MLflow."""

import math

import pytest
import torch
import transformers
from objectives import toys
from objectives.toys import PARTNERS, paired_texts, recipe_for, save_tiny_gpt2
from toy_search import save_search_bert, search_recipe
from trained_models import answer, summary, trained, translator_recipe, weights
from workshop import classifier_recipe, labelled_rows, write_csv

from corpusmill import load_model
from corpusmill.steps import finetune
from corpusmill.training import precision
from corpusmill.training.child import train_in_child
from corpusmill.training.memory_budget import MemoryBudget, MemoryPlan
from corpusmill.training.spec import StoppedError

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["bf16", "fp16"])
def automatic(request, monkeypatch):
    """The precision that `auto` should choose. Any card can act as one without bfloat16."""
    if request.param == "fp16":
        monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    elif not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card lacks bfloat16")
    return request.param


def ran_as(export):
    return summary(export)["device"], summary(export)["precision"]


def test_a_classifier_learns(tmp_path, tiny_bert, automatic):
    export, scores, _ = trained(classifier_recipe(tmp_path, tiny_bert))
    assert scores["metrics"]["accuracy"] > 0.9
    assert ran_as(export) == ("cuda", automatic)


def test_a_translator_learns_with_new_tokens(tmp_path, tiny_t5, automatic):
    export, scores, _ = trained(translator_recipe(tmp_path, tiny_t5))
    assert scores["metrics"]["chrf"] > 70
    assert ran_as(export) == ("cuda", automatic)


@pytest.mark.parametrize("tokens_that_fit", [math.inf, 200])
def test_an_embedding_model_learns(tmp_path, automatic, monkeypatch, tokens_that_fit):
    monkeypatch.setattr(MemoryBudget, "plan", lambda *_: MemoryPlan(False, tokens_that_fit))
    export, scores, _ = trained(search_recipe(tmp_path, save_search_bert(tmp_path / "base")))
    assert scores["metrics"]["ndcg_at_10"] > 0.8
    assert ran_as(export) == ("cuda", automatic)


def test_lora_on_a_bfloat16_base_exports_in_bfloat16(tmp_path, automatic):
    base = save_tiny_gpt2(tmp_path / "base")
    transformers.AutoModelForCausalLM.from_pretrained(base).bfloat16().save_pretrained(base)
    model = {"base": base, "lora": True}
    export, _, _ = trained(
        recipe_for(tmp_path, "causal-lm", paired_texts(), base, 200, model=model)
    )
    assert answer(export, "dog the cat").split()[0] == PARTNERS["cat"]
    assert summary(export)["dtype"] == "bf16"
    assert ran_as(export) == ("cuda", automatic)


@pytest.mark.parametrize(
    "setting", ["model.quantize=true", "train.compile=true", "train.gradient_checkpointing=true"]
)
def test_options_for_speed_and_memory(tmp_path, tiny_bert, setting):
    if "quantize" in setting:
        pytest.importorskip("bitsandbytes")
    export, scores, _ = trained(classifier_recipe(tmp_path, tiny_bert), setting)
    assert scores["metrics"]["accuracy"] > 0.9
    assert summary(export)["device"] == "cuda"


@pytest.mark.parametrize("fsdp", [False, True])
def test_all_gpus_train_and_score_by_default(tmp_path, tiny_bert, monkeypatch, fsdp):
    monkeypatch.setattr(finetune, "train_in_child", train_in_child)
    rows = labelled_rows(1800)
    splits = {"train": rows[:600], "test": rows[600:]}
    data = {split: write_csv(tmp_path / f"{split}.csv", some) for split, some in splits.items()}
    recipe = classifier_recipe(tmp_path, tiny_bert, data={"things": data})
    export, scores, _ = trained(recipe, f"train.fsdp={fsdp}")
    assert scores["metrics"]["accuracy"] > 0.9
    assert summary(export)["ranks"] == torch.cuda.device_count()


@pytest.mark.parametrize(
    ("task", "rows", "given"),
    [
        ("token-classification", toys.tagged_rows, "the big saw was here"),
        ("question-answering", toys.questions, {"question": "is there a", "context": "my old dog"}),
        ("masked-lm", paired_texts, "dog the cat [MASK]"),
        ("token-detection", paired_texts, "dog the cat"),
    ],
)
def test_an_encoder_task_learns_and_answers_as_on_a_cpu(
    tmp_path, tiny_bert, monkeypatch, task, rows, given
):
    run = toys.trained(recipe_for(tmp_path, task, rows(), tiny_bert, 150))
    assert toys.falls(run.losses, to=0.9)
    assert summary(run.export)["device"] == "cuda"
    on_the_gpu = run.answer(given)
    monkeypatch.setenv("CORPUSMILL_DEVICE", "cpu")
    assert load_model(run.export).predict([given])[0]["prediction"] == on_the_gpu


def long_rows_recipe(folder, tiny_bert, **train):
    """Rows of 400 tokens, whose attention is summed in many blocks, in no fixed order."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    shape = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=len(tokenizer), **shape)
    transformers.BertModel(config).save_pretrained(folder / "base")
    tokenizer.model_max_length = 512
    tokenizer.save_pretrained(folder / "base")
    recipe = classifier_recipe(folder, folder / "base", train=train)
    rows = [(" ".join((text.split() * 200)[:400]), label) for text, label in labelled_rows(600)]
    write_csv(folder / "rows.csv", rows)
    return recipe


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, tiny_bert, monkeypatch, in_process):
    recipe = long_rows_recipe(tmp_path, tiny_bert, steps=30, batch_size=16)
    whole = weights(trained(recipe)[0])
    monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "other store"))
    in_process.stop_at = 10
    with pytest.raises(StoppedError):
        trained(recipe)
    resumed = weights(trained(recipe)[0])
    assert [name for name in whole if not torch.equal(whole[name], resumed[name])] == []


def test_a_batch_that_fills_the_gpu_is_split(tmp_path, tiny_bert, in_process):
    recipe = long_rows_recipe(tmp_path, tiny_bert, steps=3, batch_size=256)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        export, _, _ = trained(recipe)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert any("Out of memory" in event.get("text", "") for event in in_process.events)
    assert summary(export)["steps"] == 3
