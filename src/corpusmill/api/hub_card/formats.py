"""A converted export that is written out with its model, as the card lists it."""

from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from corpusmill.models.formats import FormatConfig
from corpusmill.tracking.version import FormatScore


class ShippedFormat(NamedTuple):
    name: str
    folder: Path
    score: FormatScore | None

    def cells(self) -> list[str]:
        """Its sub-folder, precision, metric, score, torch's score and size."""
        config = FormatConfig.read(self.folder)
        precision = "int8" if config and config.int8 else "float32"
        scores = ["", "", ""]
        if self.score:
            values = self.score["score"], self.score["torch_score"]
            scores = [self.score["metric"], *("" if v is None else f"{v:.4g}" for v in values)]
        size = sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())
        return [f"{self.name}/", precision, *scores, decimal(size)]
