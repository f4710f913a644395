"""What the images install for formats and for serving. No image is built."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from corpusmill.models.formats import FORMATS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_full_image_can_convert_to_every_format():
    [extras] = re.findall(r"ARG EXTRAS=(.*)", (ROOT / "infra/Dockerfile").read_text())
    assert (
        set(FORMATS) <= set(extras.split(",")) <= set(PROJECT["project"]["optional-dependencies"])
    )


def test_the_group_asks_for_the_same_versions_as_the_full_installation():
    extras = PROJECT["project"]["optional-dependencies"].values()
    lines = [*PROJECT["project"]["dependencies"], *(line for extra in extras for line in extra)]
    full = {each.name: each.specifier for each in map(Requirement, lines)}
    full["mlflow-skinny"] = full.pop("mlflow")
    for each in map(Requirement, PROJECT["dependency-groups"]["serving"]):
        assert each.specifier == full[each.name], each.name
