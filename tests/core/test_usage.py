import re

import typer
from typer.testing import CliRunner

from corpusmill.cli.commands import app


def test_usage_lines_name_arguments_plainly():
    lines = {
        name: CliRunner().invoke(app, [name, "--help"]).output.splitlines()[0]
        for name in typer.main.get_command(app).commands
    }
    assert lines["predict"].endswith("predict [OPTIONS] MODEL [FILE]")
    assert [line for line in lines.values() if re.search(r"[{}]|\[\[", line)] == []
