"""Reads the rows of a draft recipe, so that `init` writes none that cannot be read."""

from itertools import islice
from typing import Any

from corpusmill.corpora.sources import DataSource, resolve
from corpusmill.data.chat_rows import with_structures
from corpusmill.recipe import Recipe
from corpusmill.steps.preview import first_batch, preview
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url

# Preparing more than this would take too long for a first look.
MAX_PREPARED_BYTES = 20_000_000
_ROWS = 200

Row = dict[str, Any]


def sources_of(recipe: Recipe, split: str) -> list[DataSource]:
    corpus = next(iter(recipe.data.values()))
    return resolve(corpus.splits[split], corpus, split)


def training_rows(recipe: Recipe) -> list[Row]:
    """The first training rows. Small local data is prepared whole, as `preview` does it."""
    return list(islice(preview(recipe, "train"), _ROWS)) if is_small(recipe) else first_rows(recipe)


def read_every_file(recipe: Recipe) -> None:
    """Raises InputError if the first rows of any file do not suit the recipe."""
    name, corpus = next(iter(recipe.data.items()))
    for split in corpus.splits:
        for source in sources_of(recipe, split):
            first_batch(recipe, name, source)


def is_small(recipe: Recipe) -> bool:
    size = 0
    for split in next(iter(recipe.data.values())).splits:
        for file in (file for source in sources_of(recipe, split) for file in source.files):
            is_remote = is_url(file.location.rpartition("::")[2])
            if is_remote or (size := size + file.size()) > MAX_PREPARED_BYTES:
                return False
    return True


def first_rows(recipe: Recipe) -> list[Row]:
    """The first rows of the first training file, as its reader gives them."""
    source = sources_of(recipe, "train")[0]
    if table := first_batch(recipe, next(iter(recipe.data)), source):
        return list(map(with_structures, table.slice(0, _ROWS).to_pylist()))
    raise InputError.at(source.name, None, "no row is complete. Name another file.")
