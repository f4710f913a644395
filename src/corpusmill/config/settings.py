"""The base of every section of a recipe."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from corpusmill.utils.errors import suggest


class Settings(BaseModel):
    """Immutable options. A field's docstring is its description in forms and schemas."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_nearest_key(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(data)
        except ValidationError as error:
            errors: list[InitErrorDetails] = []
            for fault in error.errors():
                kind, message = fault["type"], fault["msg"]
                if kind == "extra_forbidden":
                    kind = "unknown_key"
                    message = "Unknown key. " + (
                        suggest(str(fault["loc"][-1]), cls.model_fields)
                        if cls.model_fields
                        else "This entry takes no options."
                    )
                reworded = PydanticCustomError(kind, "{message}", {"message": message})
                errors.append({"type": reworded, "loc": fault["loc"], "input": fault["input"]})
            raise ValidationError.from_exception_data(error.title, errors) from None

    def files(self) -> dict[str, Path]:
        """The options that name a file. Keys hold such a file's bytes, never its path."""
        return {name: value for name, value in self if isinstance(value, Path)}


def recipe_folder(info: ValidationInfo) -> Path:
    """What relative paths start from: the recipe's folder, else the working directory."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = recipe_folder(info) / path.expanduser()
    if not found.is_file():
        raise ValueError(f"There is no file {found}. Paths are relative to the recipe.")
    return found


UnitFraction = Annotated[float, Field(ge=0, le=1)]
LocalFile = Annotated[Path, AfterValidator(_existing_file)]
