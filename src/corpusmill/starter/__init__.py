"""`corpusmill init`: writes a first recipe from a data file or an OpenNMT-py config."""

from pathlib import Path

from corpusmill.starter.from_data import recipe_for_data
from corpusmill.starter.from_opennmt import recipe_for_config
from corpusmill.utils.errors import InputError

__all__ = ["starter_recipe"]


def starter_recipe(data: Path, recipe_folder: Path) -> str:
    """A commented recipe as YAML, with paths that are valid once it is saved in `recipe_folder`."""
    if not data.is_file():
        raise InputError.at(data, None, "this is not a file. Name one data file or config.")
    write = recipe_for_config if data.suffix.lower() in (".yaml", ".yml") else recipe_for_data
    return write(data.absolute(), recipe_folder.absolute())
