from types import SimpleNamespace

import pytest

from corpusmill.recipe import load_recipe
from corpusmill.starter import Wishes, starter_recipe, trial
from corpusmill.steps.preview import preview


@pytest.fixture
def start(tmp_path):
    """Writes the starter recipe into a folder of its own, loads it and reads its first corpus.

    `rows` are the reader's first rows, and `preview()` gives the roles of all training rows.
    """

    def start(data, **wishes):
        path = tmp_path / "recipes" / "recipe.yaml"
        path.parent.mkdir(exist_ok=True)
        starter = starter_recipe(data, path.parent, Wishes(**wishes))
        path.write_text(starter.text)
        recipe, lines = load_recipe(path), starter.text.splitlines()
        return SimpleNamespace(
            starter=starter,
            recipe=recipe,
            corpus=next(iter(recipe.data.values())),
            rows=trial.first_rows(recipe),
            preview=lambda: [
                {k: v for k, v in row.items() if k != "id"} for row in preview(recipe, "train")
            ],
            text=starter.text,
            comments=" ".join(line[1:].strip() for line in lines if line[:1] == "#"),
        )

    return start


@pytest.fixture
def saved(tmp_path):
    def saved(name, text, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)
        return path

    return saved
