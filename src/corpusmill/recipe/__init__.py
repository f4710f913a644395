"""The recipe: one validated description of a run."""

from corpusmill.recipe.loading import load_recipe, parse_recipe
from corpusmill.recipe.model import Recipe

__all__ = ["Recipe", "load_recipe", "parse_recipe"]
