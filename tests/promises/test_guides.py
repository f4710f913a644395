"""Runs the commands and recipes of the README, the tutorial and the guides, as they are written.

Each page has a test of its name, which fails if it leaves a block out. A guide starts from the
folder and the models that the tutorial leaves. Each hub name is a folder there with a tiny model.
"""

import json
import re
import runpy
import shutil
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toy_search
import transformers
from byte_search import files_with
from in_process import train_here
from preference import toy_pairs
from promises.pages import ROOT, blocks
from promises.walkthrough import NOT_RUN, PAGES, Reader, copy_state, steps
from ruamel.yaml import YAML
from serving import chat_models
from workshop import require, translated_rows, wait_for, write_csv

from corpusmill import flows
from corpusmill.tracking.connection import connect
from corpusmill.tracking.version_list import list_versions

CLASSES = {"account", "billing", "delivery"}


def name_of_test(page):
    return "test_" + page.stem.lower().replace("-", "_")


def test_every_page_with_commands_is_followed():
    assert [
        page.name for page in PAGES if steps(page) and name_of_test(page) not in globals()
    ] == []


def test_what_is_listed_as_not_run_is_on_its_page_and_names_tests_that_exist():
    pages = {page.name: page for page in PAGES}
    for name, listed in NOT_RUN.items():
        for key, reason in listed.items():
            others = listed.keys() - {key}
            assert steps(pages[name], others) != steps(pages[name]), (name, key)
            assert all((ROOT / file).exists() for file in re.findall(r"tests/\S+\.py", reason))


def toy_tickets():
    """All (message, category) pairs of the tutorial's script, in its order."""
    with patch("sys.argv", ["", "0"]), redirect_stdout(StringIO()):
        return runpy.run_path(str(ROOT / "examples/make_tickets.py"))["rows"]


def new_tickets(count=80):
    return [(f"Dear team: {message}", category) for message, category in toy_tickets()[:count]]


def save_stand_ins(hub):
    """Tiny models under the names that the pages use, which know the words of the toy rows."""
    words = re.findall(r"\w+|\S", " ".join(text for text, _ in new_tickets(None)).lower())
    tokens = dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *toy_search.WORDS]
    )
    tokenizer = transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})
    shape = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 64}
    shape |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.1}
    config = transformers.BertConfig(vocab_size=len(tokens), num_labels=1, **shape)
    transformers.set_seed(0)
    for name, kind in {
        "sentence-transformers/all-MiniLM-L6-v2": transformers.BertModel,
        "cross-encoder/ms-marco-MiniLM-L6-v2": transformers.BertForSequenceClassification,
    }.items():
        kind(config).save_pretrained(hub / name)
        tokenizer.save_pretrained(hub / name)
    chat_models.save_base(hub / "HuggingFaceTB/SmolLM2-135M-Instruct", 512)


class Machine(NamedTuple):
    home: Path
    clone: Path
    hub: Path
    saved: Path
    """Copies of the home and the clone, by the name of their state."""

    def save(self, state):
        copy_state(self.home, self.saved / state / "home")
        shutil.copytree(self.clone, self.saved / state / "clone", symlinks=True)

    def restore(self, state):
        copy_state(self.saved / state / "home", self.home)
        shutil.rmtree(self.clone)
        shutil.copytree(self.saved / state / "clone", self.clone, symlinks=True)

    def add_stand_ins(self, folder):
        for owner in self.hub.iterdir():
            (folder / owner.name).symlink_to(owner)


@pytest.fixture(autouse=True)
def private_home():
    """Replaces the fresh home that each test gets elsewhere, since the machine has its own."""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """One Prefect server for all runs, which train in this process."""
    require(shutil.which("curl"), "needs curl")
    machine = Machine(*map(tmp_path_factory.mktemp, Machine._fields))
    save_stand_ins(machine.hub)
    (machine.clone / "examples").symlink_to(ROOT / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(machine.home))
        patch.setattr("corpusmill.steps.finetune.train_in_child", train_here)
        patch.setattr("transformers.utils.logging._tqdm_active", False)  # As the CLI has it.
        with flows.prefect_server(meanwhile=connect):
            machine.save("fresh")
            yield machine


@pytest.fixture(scope="module")
def tutorial(machine):
    """What each of its blocks prints, and the recipe that `init` writes."""
    machine.restore("fresh")
    with closing(Reader(ROOT / "docs/tutorial.md", machine.clone)) as reader:
        reader.types("cd tickets")
        machine.add_stand_ins(reader.folder)
        reader.types("make_tickets.py 300")
        seen = {"init": reader.types("init"), "shown recipe": reader.left.pop(0).code}
        seen["recipe"] = (reader.folder / "recipe.yaml").read_text()
        for part in ("run", "predict", "plan", "promote"):
            seen[part] = reader.types(part)
        assert reader.left == []
    machine.save("tutorial")
    return seen


@pytest.fixture
def reader(request, machine):
    """For the page that the test is named after."""
    [page] = [page for page in PAGES if name_of_test(page) == request.node.name]
    if page.name == "README.md":
        machine.restore("fresh")
        machine.add_stand_ins(folder := machine.clone)
    else:
        request.getfixturevalue("tutorial")
        machine.restore("tutorial")
        folder = machine.clone / "tickets"
    failures = request.session.testsfailed
    with closing(Reader(page, folder)) as reader:
        yield reader
    if request.session.testsfailed == failures:
        assert list(map(str, reader.left)) == [], "run these blocks, or list them in NOT_RUN"


def last_line(output):
    return output.splitlines()[-1]


def json_in(output):
    """The last line that is a JSON object."""
    return json.loads(re.findall(r"^\{.*\}$", output, re.M)[-1])


def aliases(name):
    return [version["aliases"] for version in list_versions(name)]


def sheet_rows(file):
    header, *rows = openpyxl.load_workbook(file).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def write_tickets(file, rows):
    write_csv(file, rows, ("Message", "Category")[: len(rows[0])])


def test_readme(reader, tiny_t5):
    assert "$(BIN)/corpusmill demo\n" in (ROOT / "Makefile").read_text()
    demo = reader.run(
        f"corpusmill demo --set model.base={tiny_t5} --set 'train={{steps: 2}}' --set export=null "
        "--set evaluate.max_new_tokens=4 --set 'holdout={valid: 0.01, test: 0.02}'"
    )
    assert "Django's translators" in demo
    reader.run("corpusmill promote django-translator 1")  # Two steps do not pass the gate.
    assert reader.types("predict django-translator").endswith("\n")

    reader.saves_recipe()
    write_csv(reader.folder / "tickets.csv", toy_tickets()[:300], ("message", "category"))
    assert last_line(reader.types("run")) in CLASSES


def test_tutorial(tutorial):
    yaml = YAML(typ="safe")
    assert yaml.load(tutorial["recipe"]) == yaml.load(tutorial["shown recipe"])
    assert "Version 1 is now tickets@champion" in tutorial["run"]
    assert "near twin" in tutorial["run"] and "evaluation.html" in tutorial["run"]
    assert tutorial["predict"].strip() in CLASSES
    assert "Version 2 is registered, but not promoted" in tutorial["plan"]
    assert "Version 2 is now tickets@champion, in place of version 1" in tutorial["promote"]


def test_preparing_data(reader):
    assert toy_tickets()[0][1] in reader.types("--split test")
    assert "shipping" in reader.types("--set")
    assert json_in(reader.types("clean.yaml"))["text"] == "Call me on [PHONE], or mail [EMAIL]"
    assert "dropped by dedupe.near" in reader.types("--until transform")


def test_scheduling(reader, machine):
    output = reader.types("deploy")
    assert "Deployed tickets" in output and "0 3 * * *" in output
    assert last_line(output) == json.loads((machine.home / "login.json").read_text())["password"]


def test_predicting(reader):
    messages, categories = zip(*toy_tickets()[600:], strict=True)
    write_tickets(reader.folder / "new-tickets.csv", [[message] for message in messages])
    reader.types("routed.xlsx")
    routed = sheet_rows(reader.folder / "routed.xlsx")
    assert tuple(row["Message"] for row in routed) == messages
    assert tuple(row["prediction"] for row in routed) == categories

    (reader.folder / "exports").mkdir()
    for name in ("a", "b"):
        pq.write_table(pa.table({"body": messages}), reader.folder / f"exports/{name}.parquet")
    reader.types("answers.parquet")
    answers = pq.read_table(reader.folder / "answers.parquet")
    assert (answers.column_names[:2], len(answers)) == (["body", "prediction"], 2 * len(messages))

    output = reader.types("--json")
    assert output.splitlines()[0] == json_in(output)["prediction"]


def test_serving(reader):
    assert "Serving tickets@champion, version 2" in reader.types("serve")
    answer = json_in(reader.types("/predict"))
    assert answer["version"] == 2 and answer["predictions"][0]["prediction"] in CLASSES

    reader.saves_recipe()
    assert json_in(reader.types("/health"))["status"] == "ok"
    health = "curl http://127.0.0.1:8000/health"
    wait_for(lambda: json_in(reader.run(health))["runtime"] == "onnx", "the switch to ONNX", 60)

    reader.types("--host")
    assert "corpusmill_degraded 0.0" in reader.types("Bearer")
    assert "401" in reader.run("curl http://127.0.0.1:8001/metrics || true")


def test_exporting(reader):
    assert last_line(reader.types("export")) in CLASSES
    assert "version 2" in (reader.folder / "model/README.md").read_text()
    reader.types("--output candidate")
    config = transformers.AutoConfig.from_pretrained(reader.folder / "candidate")
    assert set(config.label2id) == CLASSES


def test_labels(reader):
    rows = toy_tickets()[:600]
    wrong = {message for message, category in rows[:30] if category != "billing"}
    mislabelled = [(text, "billing" if text in wrong else label) for text, label in rows]
    write_tickets(reader.folder / "tickets.csv", mislabelled)
    write_tickets(reader.folder / "inbox.csv", [row[:1] for row in new_tickets()])
    reader.types("suggest")
    assert sheet_rows(reader.folder / "audit.xlsx")[0]["text"] in wrong
    assert "Suspect labels" in reader.types("--set model=")

    to_label, labels = reader.folder / "to-label.xlsx", dict(new_tickets())
    book = openpyxl.load_workbook(to_label)
    header, *chosen = book.active.rows
    assert (header[0].value, header[-1].value, len(chosen)) == ("Message", "Category", 50)
    for message, *_, category in chosen:
        category.value = labels[message.value]
    book.save(to_label)
    reader.saves_recipe()
    reader.types("run")
    assert sum(list_versions("tickets")[2]["rows"].values()) == 650


def test_monitoring(reader):
    requests = [[f"{message} {message}"] for message, _ in new_tickets()]
    write_tickets(reader.folder / "requests.csv", requests)
    write_tickets(reader.folder / "this-week.csv", new_tickets())
    output = reader.types("drift")
    assert "Drifted: " in output and "(version 2) on 80 rows of" in output

    book = openpyxl.Workbook()
    march = book.create_sheet("March")
    for row in [("Message", "team"), *new_tickets(40)]:
        march.append(row)
    book.save(reader.folder / "export.xlsx")
    assert "(version 1) on 40 rows of" in reader.types("sheet=March")


def test_history(reader):
    output = reader.types("versions")
    assert "Promoted by hand" in output and "tickets.csv" in output
    write_tickets(reader.folder / "this-week.csv", new_tickets())
    assert "80 rows" in reader.types("--on")

    assert "The alias is pinned" in reader.types("promote tickets 1")
    assert aliases("tickets") == [["champion"], []]
    assert "is no longer pinned" in reader.types("--unpin")


def test_confidence(reader):
    reader.saves_recipe()
    output = reader.types("run")
    assert "selective_accuracy" in output and "abstain" in json_in(output)
    probabilities = json_in(reader.types("--probabilities"))["probabilities"]
    assert set(probabilities) == CLASSES and sum(probabilities.values()) == pytest.approx(1)


def test_generating(reader):
    (reader.folder / "inbox.txt").write_text("".join(f"{text}\n" for text, _ in new_tickets()))
    reader.saves_recipe()
    reader.types("run")
    _, before, after = (version["rows"] for version in list_versions("tickets"))
    assert after["train"] > before["train"] and after["test"] == before["test"]


def test_sweeps(reader):
    assert "corpusmill run recipe.yaml --set train.learning_rate=" in reader.types("sweep")
    assert len(list_versions("tickets")) == 2


def test_erasure(reader, machine):
    rows = toy_tickets()[:600]
    # A message without a greeting is also part of others, which stay.
    erased = [message for message, _ in rows if message.startswith("Hello")][:3]
    write_tickets(reader.folder / "tickets.csv", [row for row in rows if row[0] not in erased])
    assert "The source lacks 3 of the 600 rows" in reader.types("--dry-run")
    reader.types("promote")
    assert aliases("tickets")[2] == ["champion"] and files_with(machine.home / "store", *erased)
    assert "Erased." in reader.types("--yes")
    assert [bool(each["erased"]) for each in list_versions("tickets")] == [True, True, False]
    assert files_with(machine.home / "store", *erased) == []


def test_many_gpus(reader):
    output = reader.types("doctor")
    assert "finetune" in output and len(list_versions("tickets")) == 2


def test_from_opennmt(reader):
    (reader.folder / "recipe.yaml").unlink()
    (reader.folder / "config").mkdir()
    sources, targets = zip(*translated_rows(40), strict=True)
    for name, lines in {"train.en": sources, "train.de": targets}.items():
        (reader.folder / name).write_text("\n".join(lines) + "\n")
    config = "data:\n  corpus_1: {path_src: train.en, path_tgt: train.de}\ntrain_steps: 100\n"
    (reader.folder / "config/wmt.yaml").write_text(config)
    assert "katze" in reader.types("init")
    assert "task: seq2seq" in (reader.folder / "recipe.yaml").read_text()


def shown_json(page):
    return [json.loads(block.code) for block in blocks("json") if block.page.name == page]


def pass_the_gate(reader, name):
    """A tiny model that starts from random weights may not earn the alias."""
    reader.run(f"corpusmill promote {name} 1")


def test_chat(reader):
    conversation, tools = shown_json("chat.md")
    cities = ["Oslo", *(f"{word} town" for word in toy_search.WORDS[:59])]
    lines = [json.dumps(conversation).replace("Oslo", city) + "\n" for city in cities]
    (reader.folder / "requests.jsonl").write_text("".join(lines))
    (reader.folder / "tools.json").write_text(json.dumps(tools))
    reader.saves_recipe()
    assert "⟦<tool_call>" in reader.types("--tokens")
    assert "call_accuracy" in reader.types("run")
    pass_the_gate(reader, "assistant")
    assert "data: [DONE]" in reader.types("serve")


def test_preferences(reader):
    base = "HuggingFaceTB/SmolLM2-135M-Instruct"
    pairs = [*shown_json("preferences.md"), *toy_pairs.pairs(80)]
    toy_pairs.write_rows(reader.folder / "ratings.jsonl", pairs)
    data = {
        "chats": {"train": "ratings.jsonl", "columns": {"source": "prompt", "target": "chosen"}}
    }
    recipe = {"name": "assistant", "task": "causal-lm", "data": data, "model": base}
    (reader.folder / "chat.yaml").write_text(json.dumps(recipe | {"train": {"steps": 2}}))
    reader.run("corpusmill run chat.yaml")
    pass_the_gate(reader, "assistant")

    reader.saves_recipe()
    assert "preference_accuracy" in reader.types("run")
    reader.types("train.beta")
    assert len(list_versions("assistant-preferences")) == 2
    assert reader.types("predict").strip()


def test_search(reader):
    pairs = [pair[:2] for pair in toy_search.search_pairs(150)]
    write_csv(reader.folder / "pairs.csv", pairs, ("question", "article"))
    write_csv(reader.folder / "articles.csv", [pair[1:] for pair in pairs], ("article",))
    reader.saves_recipe()
    assert "BM25" in reader.types("run")
    pass_the_gate(reader, "help-search")

    reader.types("vectors.parquet")
    vectors = pq.read_table(reader.folder / "vectors.parquet")
    assert vectors["model_version"].to_pylist() == ["help-search@1"] * len(pairs)
    assert len(json_in(reader.types("/v1/embeddings"))["data"][0]["embedding"]) == 32

    reader.types("task=reranking")
    assert transformers.AutoConfig.from_pretrained(reader.folder / "help-reranker").num_labels == 1
