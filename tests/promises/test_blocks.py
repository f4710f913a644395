"""The manual's YAML blocks are valid recipes, and the real CLI parses its command lines."""

import json
import re
import shlex
from itertools import groupby, pairwise

import pytest
import typer
from promises.pages import blocks
from ruamel.yaml import YAML, YAMLError
from workshop import write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.cli.commands import app
from corpusmill.objectives import OBJECTIVES

# What a block needs to be a whole recipe, where it shows only some keys.
REQUIRED_KEYS = {"data": {"rows": {"train": "rows.csv"}}, "model": "some/base"}


def command_lines(block):
    """The arguments of each `corpusmill` command in a shell block."""
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    for line in lines:
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for _, group in groupby(words, key=lambda word: set(word) <= set("|&;<>()")):
            command = list(group)
            if command[:3] == ["docker", "compose", "exec"]:
                del command[:4]
            while command and re.match(r"\w+=|time$", command[0]):
                del command[0]
            if command and re.fullmatch(r"(\S*/)?corpusmill", command[0]):
                yield command[1:]


COMMANDS = [(block, words) for block in blocks("sh", "console") for words in command_lines(block)]


def assert_valid_for_some_task(folder, settings, overrides=()):
    errors = []
    for task in OBJECTIVES.names():
        try:
            load_recipe(
                write_recipe(folder, **REQUIRED_KEYS | {"task": task} | settings), overrides
            )
        except InputError as error:
            errors.append(str(error))
        else:
            return
    pytest.fail("\n".join(dict.fromkeys(errors)))


def yaml_documents(text):
    """One recipe, or one a line where a block lists alternatives."""
    yaml = YAML(typ="safe", pure=True)
    try:
        return [yaml.load(text)]
    except YAMLError:
        return [yaml.load(line) for line in text.splitlines()]


def test_no_block_escapes_the_tests_by_its_language():
    checked = {"python", "yaml", "json", "sh", "console"}
    assert {block.language for block in blocks()} - {"text", "mermaid"} == checked
    assert [str(block) for block in blocks("console") if not block.code.startswith("$ ")] == []


def test_commands_are_found_wherever_a_shell_line_has_them():
    code = "echo a | A=1 corpusmill predict 'x y' > out && corpusmill \\\n gc  # corpusmill up"
    block = blocks("sh")[0]._replace(code=code)
    assert list(command_lines(block)) == [["predict", "x y"], ["gc"]]
    assert len(COMMANDS) > 25


@pytest.mark.parametrize("block", blocks("yaml"), ids=str)
def test_a_yaml_block_is_a_valid_recipe(block, tmp_path):
    # A transform's dictionary must exist when the recipe is loaded.
    for name in re.findall(r"_path: (\w+\.tsv)", block.code):
        (tmp_path / name).write_text("the red house\tdas rote Haus\n")
    for settings in yaml_documents(block.code):
        assert_valid_for_some_task(tmp_path, settings)


@pytest.mark.parametrize("block", blocks("json"), ids=str)
def test_a_json_block_is_valid(block):
    assert json.loads(block.code)


@pytest.mark.parametrize(("block", "words"), COMMANDS, ids=[f"{b}-{w[0]}" for b, w in COMMANDS])
def test_a_command_line_is_accepted(block, words, tmp_path):
    name, *arguments = words
    typer.main.get_command(app).commands[name].make_context(name, list(arguments))
    overrides = [value for flag, value in pairwise(arguments) if flag == "--set"]
    if name in ("evaluate", "diff", "predict"):  # Their `--set` gives a file's read options.
        overrides = [f"data.rows.{override}" for override in overrides]
    if overrides:
        assert_valid_for_some_task(tmp_path, {}, overrides)
