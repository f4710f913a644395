"""Of a base's generation settings, only its token ids and its beams reach an answer."""

import json
import shutil

import pytest
import transformers
from objectives import toys
from trained_models import trained, translator_recipe
from workshop import job_of, translated_rows

from corpusmill import InputError, load_model
from corpusmill.inference.predictor import Predictor
from corpusmill.steps.order import run_until

SOURCES = [source for source, _ in translated_rows(6)]
LEAKS = {
    "min_length": 12,
    "min_new_tokens": 11,
    "do_sample": True,
    "temperature": 3.0,
    "repetition_penalty": 5.0,
    "no_repeat_ngram_size": 1,
    "length_penalty": 4.0,
    "suppress_tokens": [5, 6],
    "bad_words_ids": [[7], [8]],
    "max_new_tokens": 13,
}
BRIEFLY = {"steps": 20, "learning_rate": 0.003}


def read(file):
    return json.loads(file.read_text())


def copy_with(model, folder, file="generation_config.json", **settings):
    shutil.copytree(model, folder)
    (folder / file).write_text(json.dumps(read(folder / file) | settings))
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    return folder


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_translator_answers_as_if_its_base_had_no_settings(tmp_path, tiny_t5, file):
    legacy = {"task_specific_params": {"translation": {"min_length": 30}}}
    leaky = copy_with(tiny_t5, tmp_path / "leaky", file, **LEAKS, **legacy)
    recipe = translator_recipe(tmp_path, tiny_t5, train=BRIEFLY, transforms=[], tokenizer={})
    plain, export = export_of(recipe), export_of(recipe, f"model.base={leaky}")
    expected = load_model(plain).predict(SOURCES)
    assert load_model(export).predict(SOURCES) == expected
    for name in ("generation_config.json", "config.json"):
        assert read(export / name) == read(plain / name)
    assert read(export / "generation_config.json")["do_sample"] is False
    untuned = [Predictor(plain, untuned=base).predict(SOURCES[:2]) for base in (tiny_t5, leaky)]
    assert untuned[0] == untuned[1]

    # As the first release wrote it.
    sampling = {name: value for name, value in LEAKS.items() if name != "max_new_tokens"}
    assert load_model(copy_with(plain, tmp_path / "old", **sampling)).predict(SOURCES) == expected


def test_a_decoder_answers_as_if_its_base_had_no_settings(tmp_path):
    base = toys.save_tiny_gpt2(tmp_path / "base")
    leaky = copy_with(base, tmp_path / "leaky", **LEAKS)
    recipe = toys.recipe_for(tmp_path, "causal-lm", toys.paired_texts(60), base, 2)
    plain, export = export_of(recipe), export_of(recipe, f"model.base={leaky}")
    prompts = [{"text": "cat a dog"}]
    assert load_model(export).predict(prompts) == load_model(plain).predict(prompts)
    assert read(export / "generation_config.json") == read(plain / "generation_config.json")


@pytest.mark.parametrize(
    "settings", [{"temperature": 0.6, "length_penalty": 2.0}, {"num_return_sequences": 3}]
)
def test_inconsistent_settings_stop_nothing(tmp_path, tiny_t5, settings):
    base = copy_with(tiny_t5, tmp_path / "base", _from_model_config=False, **settings)
    _, scores, _ = trained(translator_recipe(tmp_path, base, train={"steps": 2}))
    assert "chrf" in scores["metrics"]


def test_beams_token_ids_and_a_ban_on_padding_stay(tmp_path, tiny_t5):
    kept = {"num_beams": 3, "forced_eos_token_id": 1, "decoder_start_token_id": 0}
    base = copy_with(tiny_t5, tmp_path / "base", **kept, bad_words_ids=[[0], [7]], eos_token_id=2)
    export = export_of(translator_recipe(tmp_path, base, train={"steps": 2}))
    settings = transformers.GenerationConfig.from_pretrained(export).to_diff_dict()
    assert settings.items() >= {**kept, "bad_words_ids": [[0]], "eos_token_id": [2, 1]}.items()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"forced_bos_token_id": 999}, "not one of the model's"),
        ({"num_beams": 0}, "evaluate.beams"),
    ],
)
def test_what_cannot_work_fails_before_training(tmp_path, tiny_t5, in_process, settings, message):
    base = copy_with(tiny_t5, tmp_path / "base", **settings)
    with pytest.raises(InputError, match=rf"generation_config\.json.*{message}"):
        export_of(translator_recipe(tmp_path, base, train={"steps": 2}))
    assert not in_process.events
