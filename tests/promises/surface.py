"""The public surface as lines of text. `python tests/promises/surface.py` prints today's."""

import importlib
import inspect
import re
import sys
from pathlib import Path

import typer
from pydantic import BaseModel

from corpusmill.cli.commands import app
from corpusmill.corpora.reader import READERS
from corpusmill.objectives import OBJECTIVES

ROOT = Path(__file__).parents[2]
PACKAGES = ("", ".flows", ".tasks", ".corpora", ".transforms", ".vocab", ".tokenizer.processor")
# Of these classes, only the listed members are public. Of the others, all without an underscore.
ONLY = {
    "Recipe": ("model_json_schema",),
    "InputError": (),
    "Reader": ("batches", "lines", "fault", "version", "libraries", "unit"),
    "RecordReader": ("records",),
    "Context": ("keep",),
    "Transform": ("apply", "undo", "specials", "is_random", "needs_vocab", "breaks"),
    "TextTransform": ("change",),
    "RowTransform": ("change",),
    "Filter": ("keeps",),
    "Vocab": ("from_data", "from_list", "from_file", "save", "tokens"),
    "VocabSettings": (),
    "Ref": (),
}
NOT_FOR_USERS_TO_BUILD = ("Context", "InputError", "Reader", "RecordReader", "Ref")


def surface():
    return sorted({*_commands(), *_recipe(), *_python(), *_variables(), *_deployments()})


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        positional = [p for p in command.params if p.param_type_name == "argument"]
        for parameter in command.params:
            if parameter in positional:
                word = f"argument {positional.index(parameter) + 1}"
            else:
                word = parameter.opts[0]
            yield f"command {name} {word}" + " (required)" * parameter.required


def _recipe():
    from reference import recipe_sections, transform_sections

    for path, schema in (*recipe_sections(), *transform_sections()):
        yield f"recipe {path}".strip()
        for key, field in schema.get("properties", {}).items():
            dotted = f"{path}.{key}".lstrip(".")
            yield f"recipe {dotted}"
            if key in schema.get("required", ()):
                yield f"recipe {dotted} (required)"
            for option in field.get("anyOf", [field]):
                yield from (f"recipe {dotted}: {choice}" for choice in option.get("enum", ()))
    yield from (f"recipe data.NAME.format: {name}" for name in READERS.names())
    for task in OBJECTIVES.names():
        objective = OBJECTIVES.find(task)
        yield from (f"task {task} role {role}" for role in objective.roles.allowed)
        yield from (f"task {task} metric {metric}" for metric in objective.metrics)


def _python():
    for package in PACKAGES:
        module = importlib.import_module(f"corpusmill{package}")
        for name in module.__all__:
            found, dotted = getattr(module, name), f"corpusmill{package}.{name}"
            yield f"python {dotted}"
            if not inspect.isclass(found):
                yield from _parameters(dotted, getattr(found, "fn", found))
                continue
            if name not in NOT_FOR_USERS_TO_BUILD and not issubclass(found, BaseModel):
                yield from _parameters(dotted, found)
            for member in ONLY.get(name, [m for m in vars(found) if not m.startswith("_")]):
                yield f"python {dotted}.{member}"
                value = getattr(found, member)
                if inspect.isroutine(value) and value.__module__.startswith("corpusmill"):
                    yield from _parameters(f"{dotted}.{member}", value)
    from corpusmill.api.trained_model import TrainedModel

    yield from _parameters("corpusmill.load_model().predict", TrainedModel.predict)


def _parameters(name, function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(given, start=1):
        place = {parameter.KEYWORD_ONLY: "by name", parameter.VAR_KEYWORD: "any other name"}.get(
            parameter.kind, f"position {position}"
        )
        needed = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        yield f"python {name}({parameter.name}) {place}" + " (required)" * needed


def _variables():
    for folder in ("src", "cli", "deployments", "flows", "tasks"):
        for file in (ROOT / folder).rglob("*.py"):
            names = re.findall(r'"(CORPUSMILL_[A-Z_]+)"', file.read_text(encoding="utf-8"))
            yield from (f"variable {name}" for name in names)


def _deployments():
    """Prefect keeps these names with each deployment, and users' prefect.yaml holds them too."""
    for dotted in ("flows.mill.mill", "flows.gpu.gpu_work", "deployments.deploying.prepare"):
        module, _, name = f"corpusmill.{dotted}".rpartition(".")
        found = getattr(importlib.import_module(module), name)
        for line in _parameters(f"corpusmill.{dotted}", getattr(found, "fn", found)):
            yield line.replace("python", "deployed", 1)


if __name__ == "__main__":
    sys.path.append(str(ROOT / "docs"))
    print("\n".join(surface()))
