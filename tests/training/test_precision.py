import pytest
import torch
import transformers
from trained_models import summary, trained
from workshop import classifier_recipe

from corpusmill.config.training import Model, Train
from corpusmill.models.dtypes import StoredWeights
from corpusmill.training import precision
from corpusmill.training.precision import NAMES, Precision

SMALL = StoredWeights(torch.bfloat16, 135_000_000)
LARGE = StoredWeights(torch.bfloat16, 8_000_000_000)
LORA, QLORA = {"lora": True}, {"lora": True, "quantize": True}


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "width", "stored", "model", "asked", "expected"),
    [
        ("cpu", True, 384, StoredWeights(), {}, "auto", "bf16 fp32"),
        ("cpu", True, 384, StoredWeights(), {}, "fp32", "fp32 fp32"),
        ("cpu", True, 64, StoredWeights(), {}, "auto", "fp32 fp32"),
        ("cpu", True, 576, SMALL, LORA, "auto", "bf16 bf16"),
        ("cpu", True, 576, SMALL, QLORA, "auto", "fp32 fp32"),
        ("cpu", False, 384, StoredWeights(), {}, "auto", "fp32 fp32"),
        ("cpu", False, 576, SMALL, LORA, "auto", "fp32 fp32"),
        ("cpu", False, 4096, LARGE, LORA, "auto", "bf16 bf16"),
        ("cuda", True, 64, SMALL, {}, "auto", "bf16 fp32"),
        ("cuda", False, 4096, LARGE, LORA, "auto", "fp16 fp16"),
    ],
)
def test_the_dtypes_of_products_and_base(
    monkeypatch, device, has_bfloat16, width, stored, model, asked, expected
):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: has_bfloat16)
    config = transformers.BertConfig(hidden_size=width, num_attention_heads=1)
    settings = Model(base="any", **model), Train(precision=asked)
    chosen = Precision.choose(*settings, stored, config, torch.device(device))
    assert f"{NAMES[chosen.compute]} {NAMES[chosen.base]}" == expected


def test_a_classifier_learns_in_bfloat16_and_its_head_is_not_rounded(
    tmp_path, tiny_bert, monkeypatch
):
    forward, logits_dtypes = transformers.BertForSequenceClassification.forward, set()

    def observed(model, *args, **options):
        output = forward(model, *args, **options)
        logits_dtypes.add(output.logits.dtype)
        return output

    monkeypatch.setattr(transformers.BertForSequenceClassification, "forward", observed)
    recipe = classifier_recipe(tmp_path, tiny_bert)
    export, scores, _ = trained(recipe, "train.precision=bf16")
    assert (summary(export)["precision"], logits_dtypes) == ("bf16", {torch.float32})
    assert scores["metrics"]["accuracy"] > 0.9


def test_a_family_that_fails_under_autocast_gets_float32(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    settings = Model(base="any"), Train(), StoredWeights(), transformers.DebertaConfig()
    assert Precision.choose(*settings, torch.device("cpu")).compute == torch.float32
