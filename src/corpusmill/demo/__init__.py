"""The built-in example: a recipe, and the catalogues that the Django package ships."""

from importlib import metadata, resources
from pathlib import Path

from corpusmill.utils.errors import require_extra

_LANGUAGES = ("de", "fr", "ro")


def write_demo(folder: Path) -> Path:
    """Copy the recipe and its data into `folder`, and return the recipe's path."""
    for library in ("django", "ctranslate2"):
        require_extra(library, "demo", "The demo")
    django = metadata.distribution("django")
    copies = {folder / "recipe.yaml": (resources.files(__name__) / "recipe.yaml").read_bytes()}
    for file in django.files or ():
        if file.name == "LICENSE" and file.parts[0].endswith(".dist-info"):
            copies[folder / "django" / "LICENSE"] = Path(file.locate()).read_bytes()
        # As in django/contrib/admin/locale/de/LC_MESSAGES/djangojs.po
        elif file.suffix == ".po" and file.parts[-3] in _LANGUAGES:
            target = folder / "django" / file.parts[-3] / f"{file.parts[-5]}-{file.name}"
            copies[target] = Path(file.locate()).read_bytes()
    for target, content in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    return folder / "recipe.yaml"
