"""Naming the version of an embedding model that is only a folder, and so has no number."""

from pathlib import Path

from corpusmill.models.formats import FormatConfig
from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.utils.digests import digest_file, digest_json

FINGERPRINT_PREFIX = "sha256:"
_DIGITS = 12
# What decides a vector: the weights, the tokenizer, and the pooling, prompts and transforms.
_FILES = ("*.safetensors", "[0-9]*_*/*.*", "tokenizer.json", EXPORT_CONFIG)


def fingerprint(export: Path) -> str:
    """The same for every copy of an export, and for the formats that were converted from it."""
    if (converted := FormatConfig.read(export)) and converted.source:
        return converted.source
    files = (file for pattern in _FILES for file in export.glob(pattern))
    digests = {file.relative_to(export).as_posix(): digest_file(file) for file in files}
    return FINGERPRINT_PREFIX + digest_json(digests)[:_DIGITS]
