"""Writes reference/keys.md from the recipe's pydantic model. `make docs` runs it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill import Recipe
from corpusmill.transforms.base import REGISTRY

PAGE = Path(__file__).parent / "reference" / "keys.md"
INTRODUCTION = """\
# Recipe reference

Every key of a [recipe](recipe.md). `make docs` writes this page from the fields' docstrings.
Where a default is blank, the key is off or follows from the data. A subword transform's options
also exist for one side, with `src_` or `tgt_` before them.
"""
HEADER = "| Key | Values | Default | Meaning |\n|---|---|---|---|\n"
WORDS = {"string": "text", "integer": "whole number", "boolean": "true, false", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

Schema = dict[str, Any]


class Section(NamedTuple):
    path: str
    schema: Schema


def recipe_sections() -> Iterator[Section]:
    """Each mapping of the recipe, under the dotted path that leads to it."""
    top = Recipe.model_json_schema()

    def below(section: Section) -> Iterator[Section]:
        yield section
        for key, field in section.schema["properties"].items():
            path = f"{section.path}.{key}".lstrip(".")
            for option in _options(field):
                if entry := option.get("additionalProperties"):
                    path, option = f"{path}.NAME", entry
                if isinstance(option, dict) and "$ref" in option:
                    yield from below(Section(path, top["$defs"][option["$ref"].split("/")[-1]]))

    return below(Section("", top))


def transform_sections() -> Iterator[Section]:
    for name in REGISTRY.names():
        yield Section(f"transforms.{name}", REGISTRY.find(name).model_json_schema())


def page() -> str:
    blocks, seen = [INTRODUCTION], {}
    for path, schema in (*recipe_sections(), *transform_sections()):
        if path.startswith(("data.NAME.valid", "data.NAME.test")):
            continue
        blocks.append(f"## `{path}`\n" if path else "## The top level\n")
        blocks.append(" ".join(schema["description"].split()) + "\n")
        rows = {
            _row(key, field, schema): key
            for key, field in schema.get("properties", {}).items()
            # Those without a description are a subword option's `src_` and `tgt_` forms.
            if "description" in field
        }
        inherited = [row for row in rows if seen.setdefault(row, path) != path]
        if len(inherited) > 1:
            keys = ", ".join(f"`{rows.pop(row)}`" for row in inherited)
            blocks.append(f"It takes {keys} as `{seen[inherited[0]]}` does.\n")
        if rows:
            blocks.append(HEADER + "".join(rows))
    return "\n".join(blocks)


def _options(field: Schema) -> list[Schema]:
    return [option for option in field.get("anyOf", [field]) if option.get("type") != "null"]


def _row(key: str, field: Schema, parent: Schema) -> str:
    default = field.get("default")
    if key in parent.get("required", ()):
        shown = "required"
    else:
        shown = "" if default in (None, "", [], {}) else f"`{_as_yaml(default)}`"
    cells = [f"`{key}`", _values(field), shown, " ".join(field["description"].split())]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _values(field: Schema) -> str:
    return ", or ".join(dict.fromkeys(map(_kind, _options(field))))


def _kind(option: Schema) -> str:
    if choices := option.get("enum") or ("const" in option and [option["const"]]):
        return ", ".join(f"`{_as_yaml(choice)}`" for choice in choices)
    if "$ref" in option:
        return "see below"
    if option.get("format") == "path":
        return "file"
    kind = option.get("type", "object")
    limits = [f"{sign} {option[name]:,.10g}" for name, sign in BOUNDS.items() if name in option]
    word = "list" if kind == "array" else WORDS.get(kind, kind)
    return f"{word} {', '.join(limits)}".strip()


def _as_yaml(value: object) -> str:
    return re.sub(r'"([\w.-]+)"', r"\1", json.dumps(value, ensure_ascii=False))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
