"""The recipe's `export` section."""

from typing import Literal

FormatName = Literal["onnx", "ctranslate2"]
