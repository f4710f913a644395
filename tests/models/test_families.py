"""Tiny models of the families that people tune, each through training, export and prediction."""

import json

import pytest
import transformers
from objectives.toys import falls, instructions, recipe_for, save_tiny_gpt2, trained
from workshop import job_of, labelled_rows, translated_rows

from corpusmill import InputError
from corpusmill.inference.predictor import Predictor
from corpusmill.steps.order import run_until

ENCODER = {"hidden_size": 32, "intermediate_size": 64}
ENCODER |= {"num_hidden_layers": 2, "num_attention_heads": 2}
DECODER = {**ENCODER, "num_key_value_heads": 1, "head_dim": 16}
VISION = {**ENCODER, "num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
GEMMA = {"text_config": DECODER, "vision_config": VISION, "mm_tokens_per_image": 4}
TRANSLATOR = {"d_model": 32, "max_position_embeddings": 64} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 64}.items()
}
FAMILIES = {
    "llama": ("causal-lm", DECODER),
    "qwen3": ("causal-lm", DECODER),
    "gemma3_text": ("causal-lm", DECODER),
    "gemma3": ("causal-lm", GEMMA),
    "modernbert": ("text-classification", ENCODER),
    "marian": ("seq2seq", TRANSLATOR),
    "m2m_100": ("seq2seq", TRANSLATOR),  # NLLB's architecture.
}
ROWS = {
    "causal-lm": instructions(120),
    "text-classification": [{"text": t, "label": label} for t, label in labelled_rows(120)],
    "seq2seq": [{"source": source, "target": target} for source, target in translated_rows(120)],
}


def recipe(folder, task, model, steps=20, **settings):
    if "config" in model:
        settings["tokenizer"] = {"mode": "replace", "size": 80}
    if task != "text-classification":
        settings["evaluate"] = {"max_new_tokens": 4}
    return recipe_for(folder, task, ROWS[task], None, steps, model=model, **settings)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_from_a_config_trains_exports_and_predicts(tmp_path, family):
    task, shape = FAMILIES[family]
    settings = {}
    if family == "m2m_100":
        languages = {"source": "en_XX", "target": "de_DE"}
        settings["data"] = {"rows": {"train": "rows.jsonl", "languages": languages}}
    run = trained(recipe(tmp_path, task, {"config": {"model_type": family, **shape}}, **settings))

    assert falls(run.losses, to=0.95)
    assert isinstance(run.answer("the big dog"), str)
    model, tokenizer = Predictor(run.export).loaded()
    text_config = model.config.get_text_config()
    assert model.config.model_type == family
    assert text_config.vocab_size == len(model.get_input_embeddings().weight) == len(tokenizer)
    assert text_config.pad_token_id == tokenizer.pad_token_id


@pytest.fixture(scope="module")
def nested_gemma(tmp_path_factory):
    """As published: the token ids and sizes are in `text_config` alone."""
    folder = save_tiny_gpt2(tmp_path_factory.mktemp("gemma"))
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    text = {**DECODER, "vocab_size": size, "eos_token_id": 0, "pad_token_id": 5}
    config = transformers.Gemma3Config(**GEMMA | {"text_config": text})
    transformers.set_seed(0)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("task", "options"), [("causal-lm", {"lora": {}}), ("text-classification", {})]
)
def test_a_base_with_a_nested_text_config_is_tuned(tmp_path, nested_gemma, task, options):
    path = recipe(tmp_path, task, {"base": nested_gemma, **options}, train={"steps": 3})
    run = trained(path)

    assert isinstance(run.answer("the big dog"), str)
    model, tokenizer = Predictor(run.export).loaded()
    assert model.config.text_config.pad_token_id == tokenizer.pad_token_id != 5
    assert len(Predictor(run.export, untuned=nested_gemma).predict(["the dog", "a big cat"])) == 2


def test_a_misspelt_key_in_a_nested_config_is_refused(tmp_path):
    config = {"model_type": "gemma3", **GEMMA, "text_config": {"hiden_size": 32}}
    with pytest.raises(InputError, match=r"no setting 'hiden_size'\. Did you mean 'hidden_size'"):
        run_until(job_of(recipe(tmp_path, "causal-lm", {"config": config})), "tokenizer")
