"""The dependency group that the serving image installs. No image is built."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


def test_the_group_asks_for_the_same_versions_as_the_full_installation():
    extras = PROJECT["project"]["optional-dependencies"].values()
    lines = [*PROJECT["project"]["dependencies"], *(line for extra in extras for line in extra)]
    full = {each.name: each.specifier for each in map(Requirement, lines)}
    full["mlflow-skinny"] = full.pop("mlflow")
    for each in map(Requirement, PROJECT["dependency-groups"]["serving"]):
        assert each.specifier == full[each.name], each.name
