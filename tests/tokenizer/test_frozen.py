"""What an architecture keeps frozen stays frozen, whatever happens to the vocabulary."""

import pytest
import torch
from trained_models import translator_recipe
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer
from workshop import job_of

from corpusmill.models.loading import starting_model
from corpusmill.steps.order import run_until

SIZES = {"d_model": 16, "max_position_embeddings": 64} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)]
}


def save_base(family, tiny_t5, folder):
    tokenizer = AutoTokenizer.from_pretrained(tiny_t5)
    ids = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": 1}
    config = AutoConfig.for_model(
        family, vocab_size=len(tokenizer), forced_eos_token_id=1, **ids, **SIZES
    )
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    return folder / "base"


@pytest.mark.parametrize("mode", ["keep", "extend", "replace", "config"])
@pytest.mark.parametrize("family", ["marian", "pegasus"])
def test_only_the_sinusoidal_positions_are_frozen(family, mode, tiny_t5, build, tmp_path):
    if mode == "config":
        origin = {"base": None, "config": {"model_type": family, **SIZES}}
    else:
        origin = {"base": save_base(family, tiny_t5, tmp_path), "config": None}
    folder, tokenizer = build(["groß dog"], mode=mode.replace("config", "replace"), **origin)
    model, *_ = starting_model(AutoModelForSeq2SeqLM, folder, **origin)
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    assert frozen == {f"model.{part}.embed_positions.weight" for part in ("encoder", "decoder")}
    batch = tokenizer(["dog"], text_target=["dog"], return_tensors="pt")
    assert model(**batch).logits.shape[-1] == len(tokenizer)


@pytest.mark.parametrize(("mode", "lora"), [("extend", None), ("replace", True)])
def test_marian_trains_and_passes_the_export_check(mode, lora, tiny_t5, tmp_path, in_process):
    base = save_base("marian", tiny_t5, tmp_path)
    recipe = translator_recipe(
        tmp_path,
        base,
        tokenizer={"mode": mode},
        model={"base": base, **({"lora": lora} if lora else {})},
        train={"steps": 20, "learning_rate": 0.03},
    )
    export = run_until(job_of(recipe), "finetune")["finetune"].folder / "model"
    before, after = (AutoModelForSeq2SeqLM.from_pretrained(f).model.encoder for f in (base, export))
    assert torch.equal(before.embed_positions.weight, after.embed_positions.weight)
    assert not torch.equal(before.layers[0].fc1.weight, after.layers[0].fc1.weight)
