"""The base class of every section of a recipe."""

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
            for detail in error.errors():
                kind, message = detail["type"], detail["msg"]
                if kind == "extra_forbidden":
                    kind, hint = "unknown_key", "This entry takes no options."
                    if cls.model_fields:
                        hint = suggest(str(detail["loc"][-1]), cls.model_fields)
                    message = f"Unknown key. {hint}"
                reworded = PydanticCustomError(kind, "{message}", {"message": message})
                errors.append({"type": reworded, "loc": detail["loc"], "input": detail["input"]})
            raise ValidationError.from_exception_data(error.title, errors) from None

    def files(self) -> dict[str, Path]:
        """The options that name a file. Cache keys depend on its content, not on its path."""
        return {name: value for name, value in self if isinstance(value, Path)}


def recipe_folder(info: ValidationInfo) -> Path:
    """Where relative paths start: the recipe's folder, or else the working directory."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = recipe_folder(info) / path.expanduser()
    if not found.is_file():
        raise ValueError(f"There is no file {found}. Paths are relative to the recipe.")
    return found


UnitFraction = Annotated[float, Field(ge=0, le=1)]
LocalFile = Annotated[Path, AfterValidator(_existing_file)]
