"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RecipeFile = Annotated[Path, typer.Argument(metavar="RECIPE", help="A YAML recipe.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A folder, NAME@ALIAS or NAME@3.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in train.epochs=2."),
]
RuntimeName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="torch, or a format that shipped: onnx, ctranslate2."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 is any free port.")]
