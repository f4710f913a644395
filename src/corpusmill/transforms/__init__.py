"""Transforms from text to text, and the pipe that runs a list of them."""

from corpusmill.transforms.base import Context, Transform, TransformEntry, parse_transform
from corpusmill.transforms.pipe import Pipe, Prepared
from corpusmill.transforms.simple import Filter, RowTransform, TextTransform

__all__ = [
    "Context",
    "Filter",
    "Pipe",
    "Prepared",
    "RowTransform",
    "TextTransform",
    "Transform",
    "TransformEntry",
    "parse_transform",
]
