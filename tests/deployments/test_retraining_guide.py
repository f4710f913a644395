"""Runs the commands of docs/guides/retraining.md unchanged, with MiniLM, beside `corpusmill up`."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from byte_search import files_with
from local_stack import local_stack
from promises.pages import ROOT, blocks
from trained_models import hub

GUIDE = [block for block in blocks("sh", "yaml") if block.page.name == "retraining.md"]


class Reader:
    """Types the guide's blocks in order. The folder and the variables outlast a block."""

    def __init__(self, clone, environment):
        self.folder, self.environment, self.left = clone, environment, list(GUIDE)

    def types_next_block(self):
        block = self.left.pop(0)
        if block.language == "yaml":
            (self.folder / "recipe.yaml").write_text(block.code)
            return ""
        output, _, variables = self.shell(f"{block.code}\nprintf '\\0'; env -0").partition("\0")
        print(output)
        self.environment = dict(each.split("=", 1) for each in variables.split("\0") if each)
        self.folder = Path(self.environment["PWD"])
        return output

    def reads(self, heading):
        assert self.left[0].heading == heading
        output = ""
        while self.left and self.left[0].heading == heading:
            output += self.types_next_block()
        return output

    def shell(self, code):
        process = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", code],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert process.returncode == 0, process.stdout
        return process.stdout

    def messages(self):
        with closing(sqlite3.connect(self.folder / "tickets.db")) as database:
            return {message for (message,) in database.execute("SELECT message FROM tickets")}


@pytest.fixture
def stack(shared_data, tmp_path):
    hub("sentence-transformers/all-MiniLM-L6-v2")
    with local_stack(tmp_path / "home", TICKETS_DB="sqlite:///tickets.db") as running:
        yield running


@pytest.fixture
def reader(stack, shared_data, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{stack.environment['PATH']}",
        "BANKING77": str(shared_data / "banking77/train.csv"),
    }
    environment = stack.environment | variables
    del environment["TICKETS_DB"]
    return Reader(tmp_path, environment)


def champion(stack):
    """Its number, and its run's data in MLflow."""
    version = stack.mlflow.get_model_version_by_alias("router", "champion")
    return int(version.version), stack.mlflow.get_run(version.run_id).data


def test_four_weeks_of_a_ticket_router(reader, stack):
    reader.reads("Retrain every night")
    reader.reads("The recipe")

    output = reader.reads("Week 1: few rows")
    number, first = champion(stack)
    assert number == 1 and "training.warm_start_version" not in first.tags
    assert first.metrics["accuracy"] > first.metrics["baseline.accuracy"] > 0.5
    assert output.splitlines()[-1] in ("card_arrival", "card_delivery_estimate")

    output = reader.reads("Week 2: more rows and a new class")
    number, second = champion(stack)
    assert (number, second.tags["training.warm_start_version"]) == (2, "1")
    assert second.metrics["accuracy"] > second.metrics["rival.accuracy"]
    assert second.metrics["selective_accuracy"] > second.metrics["accuracy"]
    assert "apple_pay_or_google_pay" in output
    assert json.loads(output.splitlines()[-1])["abstain"] is True

    reader.reads("Week 3: two classes merged")
    number, third = champion(stack)
    assert (number, third.tags["training.warm_start_version"]) == (3, "2")
    assert int(third.tags["training.steps"]) < int(second.tags["training.steps"])

    before = reader.messages()
    assert "router@champion is version 3" in reader.types_next_block()
    erased = before - reader.messages()
    assert len(erased) == 7 and all(files_with(stack.home, text) for text in erased)
    output = reader.reads("Week 4: an erased customer")
    assert files_with(stack.home, *erased) == []
    assert output.splitlines()[-1] == "card_delivery_estimate"
    assert champion(stack)[0] == 4
    assert metrics_of_erased_version(stack, 1) == first.metrics

    reader.reads("Every night")
    assert not reader.left
    night = stack.prefect.completed(stack.prefect.start("router"))
    assert "unchanged" in night["name"]
    assert stack.prefect.runs("router", "corpusmill-gpu") == []
    assert files_with(stack.home, *erased) == []


def metrics_of_erased_version(stack, number):
    version = stack.mlflow.get_model_version("router", str(number))
    assert "corpusmill.erased" in version.tags
    return stack.mlflow.get_run(version.run_id).data.metrics
