"""The recipe's `export` section."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from corpusmill.config.settings import Settings, UnitFraction
from corpusmill.utils.errors import suggest

FormatName = Literal["onnx", "ctranslate2"]


class Export(Settings):
    """Formats that answer faster on a CPU. Each is scored on the test rows before it ships."""

    # It must be given. But without a default, Prefect's run form cannot submit an empty list.
    formats: list[FormatName] = Field(default=[])
    """Required: onnx for an encoder, or ctranslate2 for seq2seq."""
    int8: bool = False
    """Quantize the weights to 8 bits: smaller and faster, and a few answers may change."""
    max_loss: UnitFraction = 0.01
    """The fraction of the torch model's score that a format may lose and still ship."""

    @model_validator(mode="before")
    @classmethod
    def _formats_alone(cls, value: Any) -> Any:
        return {"formats": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _names_formats(self) -> Self:
        if "formats" not in self.model_fields_set:
            raise ValueError("Add `formats`: onnx for an encoder, or ctranslate2 for seq2seq.")
        return self

    @field_validator("formats", mode="before")
    @classmethod
    def _known_formats(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.replace(",", " ").split()
        if not isinstance(value, list):
            return value
        names = list(dict.fromkeys(str(name).lower() for name in value))
        for name in names:
            if name not in get_args(FormatName):
                hint = suggest(name, get_args(FormatName))
                if name in ("torch", "pytorch", "safetensors"):
                    hint = "The torch model always ships, so leave it out."
                raise ValueError(f"There is no format '{name}'. {hint}")
        return names
