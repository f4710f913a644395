"""The flags with which a command reads a user's file for a trained model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from corpusmill.evaluation.user_file import UserFile

Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="A role's column, as in label=topic."),
]
CorpusName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this corpus's prefix and languages.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16, if not UTF-8.")
]
ReadSettings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A read option, as in sheet=March."),
]


def user_file(
    location: str,
    columns: Sequence[str] | None,
    corpus: str | None,
    encoding: str | None,
    settings: Sequence[str] | None,
) -> "UserFile":
    from corpusmill.cli.starting import wishes_of
    from corpusmill.evaluation.user_file import UserFile
    from corpusmill.recipe.loading import apply_override

    by_role = wishes_of(None, columns or (), None, ()).columns
    options: dict[str, Any] = {"columns": {r: _column(r, names) for r, names in by_role.items()}}
    if encoding:
        options["encoding"] = encoding
    for setting in settings or ():
        key, _, value = setting.partition("=")
        if key == "delimiter" and len(value) == 1:  # Alone, "," and "|" are no text in YAML.
            options[key] = value
        else:
            apply_override(setting, options)
    return UserFile(location, options, corpus)


def _column(role: str, names: Sequence[str]) -> Any:
    """Several columns of labels are 0/1 flags, and several of text are joined, as in `init`."""
    if len(names) == 1:
        return names[0]
    if role == "label":
        return list(names)
    return {"template": "\n\n".join(f"{{{name}}}" for name in names)}
