import json
import shutil
from types import SimpleNamespace

import pytest
from workshop import classifier_recipe, corpusmill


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
