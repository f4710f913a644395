"""Running a recipe's steps without Prefect, and reading what they leave."""

import json

import pytest
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from workshop import job_of, translated_rows, write_csv, write_recipe

from corpusmill import load_model
from corpusmill.steps.order import run_until


def trained(recipe, *overrides):
    artifacts = run_until(job_of(recipe, *overrides), "evaluate")
    scores = artifacts["evaluate"]
    return artifacts["finetune"].folder / "model", scores.read_json("metrics.json"), scores.folder


def answer(export, given, corpus=None):
    return load_model(export).predict([given], corpus)[0]["prediction"]


def translator_recipe(folder, base, **settings):
    rows = write_csv(folder / "pairs.csv", translated_rows(500), ("source", "target"))
    defaults = {
        "task": "seq2seq",
        "data": {"pairs": {"train": rows}},
        "transforms": [{"prefix": {"src_prefix": "<de>", "tgt_prefix": "<out>"}}],
        "tokenizer": {"mode": "extend"},
        "model": {"base": base},
        "train": {"steps": 400, "learning_rate": 0.003, "batch_size": 16},
    }
    return write_recipe(folder, **defaults | settings)


def summary(export):
    return json.loads((export.parent / "training.json").read_text())


def weights(export):
    return load_file(export / "model.safetensors")


def hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name
