from collections import Counter
from types import SimpleNamespace

import pytest

from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import resolve
from corpusmill.recipe import load_recipe
from corpusmill.starter import starter_recipe


@pytest.fixture
def start(tmp_path):
    """Writes the starter recipe into a folder of its own, loads it and reads its first corpus."""

    def start(data):
        path = tmp_path / "recipes" / "recipe.yaml"
        path.parent.mkdir(exist_ok=True)
        text = starter_recipe(data, path.parent)
        path.write_text(text)
        recipe = load_recipe(path)
        corpus = next(iter(recipe.data.values()))
        [part] = resolve(corpus.train, corpus)
        table = next(read(part, recipe.objective.roles, Counter(), languages=corpus.languages))
        comments = " ".join(line[1:].strip() for line in text.splitlines() if line[:1] == "#")
        rows = table.drop_columns("_line").to_pylist()
        return SimpleNamespace(
            recipe=recipe, corpus=corpus, rows=rows, text=text, comments=comments
        )

    return start
