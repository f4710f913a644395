"""Text transforms, and the `Pipe` that runs a list of them."""

from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.simple import Filter, RowTransform, TextTransform

__all__ = ["Context", "Filter", "RowTransform", "TextTransform", "Transform"]
