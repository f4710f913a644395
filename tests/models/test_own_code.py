"""A model that comes with Python code of its own."""

import json
import shutil
import sys

import pytest
import transformers
from objectives.toys import instructions, recipe_for, save_tiny_gpt2
from workshop import job_of

from corpusmill import InputError, load_model
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.floor import FloorStep
from corpusmill.steps.order import run_until

MODEL_CODE = """
from transformers import GPT2Config, GPT2LMHeadModel

class OwnConfig(GPT2Config):
    model_type = "own"

class OwnModel(GPT2LMHeadModel):
    config_class = OwnConfig
"""
TOKENIZER_CODE = """
from transformers import TokenizersBackend

class OwnTokenizer(TokenizersBackend):
    pass
"""
MODEL_CLASSES = {"AutoConfig": "modeling.OwnConfig", "AutoModelForCausalLM": "modeling.OwnModel"}
CURE = r"set `model\.trust_remote_code: true`"


@pytest.fixture(autouse=True)
def no_prompts(monkeypatch, tmp_path):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("It asked on standard input."))
    monkeypatch.delenv("CORPUSMILL_TRUST_REMOTE_CODE", raising=False)
    # transformers copies a model's code here, and adds the folder to the module path.
    modules = str(tmp_path / "modules")
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", modules)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save_tiny_gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture
def base(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "base")
    (folder / "modeling.py").write_text(MODEL_CODE)
    (folder / "tokenization.py").write_text(TOKENIZER_CODE)
    update(folder / "config.json", model_type="own", auto_map=MODEL_CLASSES)
    classes = {"AutoTokenizer": [None, "tokenization.OwnTokenizer"]}
    update(folder / "tokenizer_config.json", tokenizer_class="OwnTokenizer", auto_map=classes)
    return folder


def update(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def recipe(folder, base):
    rows = instructions(120)
    return recipe_for(folder, "causal-lm", rows, base, 2, evaluate={"max_new_tokens": 2})


def test_without_consent_it_is_refused_before_any_step(base, tmp_path):
    with pytest.raises(InputError, match=CURE):
        job_of(recipe(tmp_path, base))


def test_with_consent_it_trains_and_its_export_asks_for_consent_again(base, tmp_path, monkeypatch):
    path = recipe(tmp_path, base)
    job = job_of(path, "model.trust_remote_code=true", "model.lora={}")
    done = run_until(job, "evaluate")
    for step in (FloorStep(job), RivalStep(job, None)):
        assert step.run(done)[0].read_json("metrics.json")["metrics"]
    export = done["finetune"].folder / "model"
    assert {file.name for file in export.glob("*.py")} == {"modeling.py", "tokenization.py"}

    (base / "modeling.py").write_text("raise RuntimeError")
    assert job_of(path, "model.trust_remote_code=true").base.digest != job.base.digest
    with pytest.raises(InputError, match="set CORPUSMILL_TRUST_REMOTE_CODE=1"):
        load_model(export).predict(["the dog"])
    monkeypatch.setenv("CORPUSMILL_TRUST_REMOTE_CODE", "1")
    assert len(load_model(export).predict(["the dog"])) == 1


def test_code_that_transformers_does_not_need_is_neither_run_nor_exported(plain, tmp_path):
    base = shutil.copytree(plain, tmp_path / "base")
    (base / "modeling.py").write_text("raise RuntimeError")
    update(base / "config.json", auto_map=MODEL_CLASSES)
    export = run_until(job_of(recipe(tmp_path, base)), "finetune")["finetune"].folder / "model"
    assert "auto_map" not in json.loads((export / "config.json").read_text())
    assert len(load_model(export).predict(["the dog"])) == 1
