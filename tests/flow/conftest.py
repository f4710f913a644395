import json
import shutil
import uuid
from types import SimpleNamespace

import pytest
from in_process import train_here
from workshop import classifier_recipe, corpusmill

from corpusmill.flows import prefect_server
from corpusmill.steps import finetune


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, tiny_bert):
    """One whole run of the real command in a new home, with the embedded server."""
    folder = tmp_path_factory.mktemp("first")
    recipe = classifier_recipe(folder, tiny_bert)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        process = corpusmill("run", recipe, "--json", "--output", folder / "export")
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(
        folder=folder,
        home=folder / "home",
        stderr=process.stderr,
        outcome=json.loads(process.stdout),
    )


@pytest.fixture
def rerun(first_run, private_home, tmp_path):
    """The first run's recipe, in a copy of its folder and of its home."""
    shutil.copytree(first_run.home, private_home, dirs_exist_ok=True)
    for name in ("recipe.yaml", "rows.csv"):
        shutil.copy(first_run.folder / name, tmp_path)
    return tmp_path / "recipe.yaml"


@pytest.fixture(scope="module")
def servers(first_run, tmp_path_factory):
    home = shutil.copytree(first_run.home, tmp_path_factory.mktemp("servers") / "home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(home))
        with prefect_server():
            yield home


@pytest.fixture
def project(servers, private_home, tmp_path, tiny_bert, monkeypatch):
    """The first run's recipe under a new name, and a count of the trainings."""
    trainings, name = [], f"m{uuid.uuid4().hex[:8]}"

    def counted(spec, on_curve):
        trainings.append(spec)
        train_here(spec, on_curve)

    monkeypatch.setenv("CORPUSMILL_HOME", str(servers))
    monkeypatch.setattr(finetune, "train_in_child", counted)
    recipe = classifier_recipe(tmp_path, tiny_bert, name=name)
    return SimpleNamespace(name=name, recipe=recipe, rows=tmp_path / "rows.csv", trained=trainings)
