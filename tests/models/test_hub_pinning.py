"""Pinning and downloading a base, against a stand-in for the hub."""

import json
import shutil

import pytest
import yaml
from huggingface_hub import constants, hf_api
from models.stand_in_hub import NAME, StandInHub
from workshop import classifier_recipe, job_of

from corpusmill import InputError
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.resolve import pin_model
from corpusmill.store import Store
from corpusmill.tracking.model_card import model_card
from corpusmill.utils.errors import RunError

FILES = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"1", "vocab.txt": b"a"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with StandInHub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


def pin(name=NAME, **options):
    return pin_model(name, Store.from_environment(), **options)


def test_a_commit_to_the_readme_retrains_nothing_and_new_weights_do(hub, tiny_bert, tmp_path):
    files = {file.name: file.read_bytes() for file in tiny_bert.iterdir()}
    first = hub.commit(files)
    recipe = classifier_recipe(tmp_path, NAME, train={"steps": 1})
    done = run_until(job := job_of(recipe), "finetune")
    assert yaml.safe_load(model_card(job, done))["base"]["commit"] == first

    def state(*overrides):
        return {each.step: each.state for each in plan(job_of(recipe, *overrides))}["finetune"]

    second = hub.commit(files | {"README.md": b"New", "eval_results.json": b"{}"})
    assert job_of(recipe).base.commit == second
    assert state() == "cached"
    hub.commit(files | {"model.safetensors": b"other weights"})
    assert state() != "cached"
    assert state(f"model.revision='{first}'") == "cached"


def test_a_mirror_that_lists_no_hashes_gives_the_same_digest(hub):
    hub.commit(FILES)
    digest = pin().digest
    hub.lists_hashes = False
    assert pin().digest == digest
    assert hub.downloads == ["config.json"]


def test_one_set_of_weights_is_downloaded_with_its_folders_and_trusted_code(hub):
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}).encode()
    used = [*shards, "additional_chat_templates/tools.jinja", "1_Pooling/config.json"]
    unused = ["pytorch_model.bin", "model.fp16.safetensors", "consolidated.safetensors"]
    unused += ["onnx/config.json", "checkpoint-5/model.safetensors", "README.md", "modeling.py"]
    files = {name: name.encode() for name in used + unused}
    hub.commit(files | {"config.json": b"{}", "model.safetensors.index.json": index})

    pin().folder()
    assert sorted(hub.downloads) == sorted([*used, "config.json", "model.safetensors.index.json"])
    hub.downloads.clear()
    pin(with_code=True).folder()
    assert hub.downloads == ["modeling.py"]


@pytest.mark.parametrize("weights", ["model.gguf", "adapter_model.safetensors", "tf_model.h5"])
def test_a_repository_without_usable_weights_is_refused_at_once(hub, weights):
    hub.commit({"config.json": b"{}", weights: b"1"})
    with pytest.raises(InputError, match="has no weights that transformers can train"):
        pin()


def test_missing_gated_and_rate_limited_are_told_apart(hub):
    commit = hub.commit(FILES)
    with pytest.raises(InputError, match="neither a folder nor a model"):
        pin("team/other")
    with pytest.raises(InputError, match=r"model\.revision: team/tiny has no such branch"):
        pin(revision="v2")
    hub.gated = True
    with pytest.raises(InputError, match=r"is gated\. Ask for access .* HF_TOKEN"):
        pin()
    hub.gated, hub.requests_to_limit = False, 4
    with pytest.raises(RunError, match="still limits our requests"):
        pin()
    hub.requests_to_limit = 3
    assert pin().commit == commit


def test_offline_the_files_of_an_earlier_commit_serve(hub, monkeypatch, private_home):
    first = hub.commit(FILES)
    folder = pin().folder()
    hub.commit(FILES | {"README.md": b"New"})
    hub.commit(FILES | {"vocab.txt": b"b"}, branch="other")
    online, other = pin(), pin(revision="other")
    assert online.digest != other.digest

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (pin(), pin(revision="other")) == (online, other)
    assert pin().folder() == folder
    with pytest.raises(ConnectionError, match="Go online once"):
        other.folder()
    shutil.rmtree(private_home / "store")
    assert pin(revision=first).digest == online.digest


def test_a_job_of_the_first_release_has_the_commit_as_its_digest(hub):
    stored = {"location": NAME, "digest": hub.commit(FILES), "hub_files": list(FILES)}
    hub.commit(FILES | {"vocab.txt": b"b"})
    assert (PinnedBase.model_validate(stored).folder() / "vocab.txt").read_bytes() == b"a"


def test_a_revision_is_refused_for_a_folder(tiny_bert):
    with pytest.raises(InputError, match=r"model\.revision: .* is not on the Hugging Face hub"):
        pin(str(tiny_bert), revision="main")
