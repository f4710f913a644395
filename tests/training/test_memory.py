"""The dtypes of a base, of training and of the export, and what is held in memory."""

import weakref
from functools import partial

import pytest
import torch
import transformers
from objectives.toys import DOGS_AND_CATS, paired_texts, recipe_for, save_tiny_gpt2
from safetensors.torch import load_file
from trained_models import summary, trained, weights
from workshop import classifier_recipe

from corpusmill.inference.predictor import Predictor
from corpusmill.models import dtypes, pretrained
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.training import exporting
from corpusmill.training.precision import Precision
from corpusmill.training.spec import StoppedError
from corpusmill.training.state import TrainingState
from corpusmill.utils.errors import InputError

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="tests a CPU's choices")
SHORT = {"steps": 6, "learning_rate": 0.005}


def saved_as(dtype, base, folder, auto_class=transformers.AutoModel):
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    auto_class.from_pretrained(base, dtype=dtype).save_pretrained(folder)
    return folder


def dtypes_in(export):
    return {t.dtype for file in export.glob("*.safetensors") for t in load_file(file).values()}


@pytest.fixture
def seen_in_training(monkeypatch):
    """Pairs of whether a classifier's weight trains, and its dtype."""
    loss, seen = TextClassification.loss, set()

    def observed(self, model, batch, smoothing):
        if model.training:
            seen.update((p.requires_grad, p.dtype) for p in model.parameters())
        return loss(self, model, batch, smoothing)

    monkeypatch.setattr(TextClassification, "loss", observed)
    return seen


def test_an_export_in_shards_is_scored_and_serves_as_a_base(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(exporting, "_MAX_SHARD_SIZE", "20KB")
    base = saved_as(torch.float16, tiny_bert, tmp_path / "base")
    export, _, _ = trained(classifier_recipe(tmp_path, base, train=SHORT))
    again, _, _ = trained(classifier_recipe(tmp_path, export, train=False))
    for folder in (export, again):
        assert len(list(folder.glob("model-*.safetensors"))) > 1
        assert dtypes_in(folder) == {torch.float16}
        assert transformers.AutoConfig.from_pretrained(folder).dtype == torch.float16
    assert Predictor(export).loaded()[0].dtype == torch.float32
    assert Predictor(again).predict(["a dog"]) == Predictor(export).predict(["a dog"])


@pytest.mark.parametrize("held", [torch.float32, torch.bfloat16], ids=["small", "large"])
def test_lora_is_merged_into_a_bfloat16_base_with_one_rounding(tmp_path, monkeypatch, held):
    # Its import may log an error, and pytest's record of that would keep the first model alive.
    pytest.importorskip("bitsandbytes")
    if held == torch.bfloat16:
        monkeypatch.setattr(dtypes, "_SMALL_MODEL", 0)
    gpt2 = save_tiny_gpt2(tmp_path / "gpt2")
    base = saved_as(torch.bfloat16, gpt2, tmp_path / "base", transformers.AutoModelForCausalLM)
    from_pretrained, loaded = pretrained.load_pretrained, []

    def one_at_a_time(*args, **options):
        assert not any(weight() is not None for weight in loaded)
        model, new_weights = from_pretrained(*args, **options)
        assert model.dtype == held
        loaded.append(weakref.ref(model.lm_head.weight))
        return model, new_weights

    for module in ("models.loading", "training.exporting", "models.pretrained"):
        monkeypatch.setattr(f"corpusmill.{module}.load_pretrained", one_at_a_time)
    model = {"base": base, "lora": True}
    export, _, _ = trained(recipe_for(tmp_path, "causal-lm", paired_texts(), base, 4, model=model))
    assert [weight() for weight in loaded] == [None] * 3  # To train, to check and to score.
    assert (dtypes_in(export), summary(export)["dtype"]) == ({torch.bfloat16}, "bf16")
    adapter = load_file(export / "adapter" / "adapter_model.safetensors")
    layer = "transformer.h.0.mlp.c_fc"
    a, b = (adapter[f"base_model.model.{layer}.lora_{part}.weight"] for part in "AB")
    before, after = (weights(folder)[f"{layer}.weight"] for folder in (base, export))
    assert torch.equal(after, (before.float() + (b @ a).T / 2).bfloat16())
    assert not torch.equal(after, before)


def test_what_trains_on_a_16_bit_base_is_in_float32(tmp_path, tiny_bert, seen_in_training):
    base = saved_as(torch.float16, tiny_bert, tmp_path / "base")
    recipe = classifier_recipe(tmp_path, base, train=SHORT)
    export, _, _ = trained(recipe, "model.lora=true", "train.precision=bf16")
    assert seen_in_training == {(True, torch.float32), (False, torch.bfloat16)}
    name = "embeddings.word_embeddings.weight"
    assert torch.equal(weights(export)[f"bert.{name}"], weights(base)[name])


def test_a_model_that_rounding_would_spoil_is_exported_in_float32(tmp_path, tiny_bert, monkeypatch):
    def shift_all_logits(self, model, examples, max_length):
        """This changes no probability, but leaves bfloat16 no digits for their differences."""
        model.classifier.bias.data += 511 - model.classifier.bias.data.mean()

    monkeypatch.setattr(TextClassification, "prepare_export", shift_all_logits)
    base = saved_as(torch.bfloat16, tiny_bert, tmp_path / "base")
    export, _, _ = trained(classifier_recipe(tmp_path, base, train=SHORT))
    assert (dtypes_in(export), summary(export)["dtype"]) == ({torch.float32}, "fp32")


def test_token_detection_passes_the_export_check_in_bfloat16(tmp_path, tiny_bert):
    rows, settings = DOGS_AND_CATS, {"holdout": False, "checks": {"max_unknown": None}}
    recipe = recipe_for(tmp_path, "token-detection", rows, tiny_bert, 10, **settings)
    assert summary(trained(recipe, "train.precision=bf16")[0])["precision"] == "bf16"


def test_float16_lowers_its_loss_scale_and_resumes_with_it(
    tmp_path, tiny_bert, monkeypatch, in_process
):
    recipe, load, scales = (
        classifier_recipe(tmp_path, tiny_bert, train=SHORT),
        TrainingState.load,
        [],
    )

    def observed(state, folder):
        load(state, folder)
        scales.append(state.scaler.get_scale())

    def losses(export):
        return [point["values"].get("train_loss", 0) for point in summary(export)["curve"]]

    exact, _, _ = trained(recipe, "train.precision=fp32")
    monkeypatch.setattr(TrainingState, "load", observed)
    as_on_a_t4 = Precision(torch.float16, torch.float32, torch.float32)
    monkeypatch.setattr(Precision, "choose", lambda *_: as_on_a_t4)
    too_high = 2.0**24
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=too_high))
    in_process.stop_at = 3
    with pytest.raises(StoppedError):
        trained(recipe)
    export, _, _ = trained(recipe)
    assert summary(export)["precision"] == "fp16"
    assert 1 < scales[0] < too_high
    assert losses(export) == pytest.approx(losses(exact), abs=0.05)
    with pytest.raises(InputError, match=r"overflow float16.*train.precision: fp32"):
        trained(recipe, "train.learning_rate=1e30")
