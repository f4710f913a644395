"""Texts that are longer than the model takes."""

from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.report.content import percent

_MUCH = 0.05


def truncation(tokenizer_report: Mapping[str, Any]) -> Iterator[str]:
    for fit in tokenizer_report.get("fit", ()):
        if fit["tokenizer"] == "model" and (share := fit["truncated"] / fit["rows"]) > _MUCH:
            yield (
                f"{percent(share)} of the {fit['side']} texts of '{fit['corpus']}' are longer "
                "than the model takes, and are cut. Raise `model.max_length` if the model "
                "allows it, split the texts, or drop them with `filtertoolong`."
            )
