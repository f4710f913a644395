"""Runs every Python block of the manual, and looks up the Python names that its text shows.

The blocks run unchanged, each in a namespace of its own. They share one project folder, which holds
the files and registered models that the pages take for granted. Each hub name that they use is a
folder there with a tiny model, so nothing is downloaded.
"""

import builtins
import importlib.util
import inspect
import re
import shutil
import subprocess
import sys
from functools import cache, reduce
from pathlib import Path
from types import SimpleNamespace

import pytest
import workshop
from in_process import train_here
from objectives import toys
from promises.pages import ROOT, blocks, inline_code, section

import corpusmill
from corpusmill import corpora, flows, transforms
from corpusmill.cli.commands import app
from corpusmill.objectives.common.scoring import Case
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview

HUB_NAMES = ("sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2")
TINY_MBART = {"model_type": "mbart", "d_model": 16, "max_position_embeddings": 32}
for side in ("encoder", "decoder"):
    TINY_MBART |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}

# The sections whose text or tables name Python objects. A name is looked up in the section's own
# block `b`, and then in the objects that the function gives. A function stands for its parameters.
API_SECTIONS = {
    ("python.md", "Python"): lambda b: [
        b.model,
        b.train,
        b.model.predict,
        corpusmill,
        corpusmill.load_model,
    ],
    ("python.md", "In a notebook"): lambda b: [corpusmill, corpusmill.finetune],
    ("python.md", "In your own flows"): lambda b: [b.tasks],
    ("extending.md", "A reader"): lambda b: [corpora, b.reader, next(b.reader.batches())],
    ("extending.md", "A transform"): lambda b: [
        transforms,
        *(getattr(transforms, name) for name in transforms.__all__),
    ],
    ("extending.md", "A task"): lambda b: [b.Seq2Seq, Case],
    ("tokenizers.md", "SentencePiece in Python"): lambda b: [b.processor],
    ("tokenizers.md", "Vocabularies in Python"): lambda b: [b.Lookup],
}
# Other words in code font in those sections: recipe keys, JSON keys and names of variables.
OTHER_WORDS = {
    ("python.md", "In a notebook"): "train transforms export embedding",
    ("python.md", "In your own flows"): (
        "job.recipe steps data words pieces model scores version promoted reason outcome metric "
        "headline job.recipe.formats formats generate similarity mine reference corpora"
    ),
    ("extending.md", "A reader"): "columns format number reader_options",
    ("extending.md", "A transform"): "random random.Random predict",
    ("extending.md", "A task"): "cases",
    ("tokenizers.md", "Vocabularies in Python"): "tokens",
}
# A dotted name, perhaps with arguments, and perhaps as the start of a statement.
PYTHON_NAME = re.compile(
    r"(?:raise )?(?:self\.)?(?P<name>[A-Za-z_][\w.]*)"
    r"(?:\((?P<arguments>(?:\(\)|[^()])*)\).*|(?:\[| = ).*)?"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_bert):
    """The working directory of all blocks, with one Prefect server for all flow runs."""
    folder = tmp_path_factory.mktemp("manual")
    for name in HUB_NAMES:
        shutil.copytree(tiny_bert, folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HOME", str(folder))
        patch.setenv("CORPUSMILL_HOME", str(folder / ".corpusmill"))
        write_first_recipe(folder)
        with flows.prefect_server():
            with patch.context() as setup:  # The blocks themselves train in a child, as users do.
                setup.setattr("corpusmill.steps.finetune.train_in_child", train_here)
                register_tagger(folder / "tagger", tiny_bert)
                register_translator(folder / "translator-data")
                export_reranker(folder / "reranker-data", tiny_bert)
            yield folder


@pytest.fixture(autouse=True)
def private_home():
    """Replaces the fresh home that each test gets elsewhere, since the project has its own."""


def write_first_recipe(folder):
    """The README's recipe on the tutorial's rows, whose words the tiny base does not know."""
    with (folder / "tickets.csv").open("w") as file:
        command = [sys.executable, ROOT / "examples/make_tickets.py", "100"]
        subprocess.run(command, stdout=file, check=True)
    recipe = next(block.code for block in blocks("yaml") if block.page.name == "README.md")
    (folder / "recipe.yaml").write_text(recipe + "tokenizer: {mode: extend}\ntrain: {steps: 2}\n")


def train_and_promote(recipe_file, name):
    """Two steps of training would not pass the gate."""
    outcome = flows.train(recipe_file)
    app(["promote", name, str(outcome["version"])], standalone_mode=False)
    return {step["name"]: Path(step["path"]) for step in outcome["steps"] if step["path"]}


def register_tagger(folder, base):
    folder.mkdir()
    rows, settings = toys.tagged_rows(20), {"name": "wnut17", "holdout": False}
    recipe = toys.recipe_for(folder, "token-classification", rows, base, 2, **settings)
    train_and_promote(recipe, "wnut17")


def register_translator(folder):
    """Also leaves its export and its SentencePiece model in the working directory."""
    folder.mkdir()
    rows = workshop.write_csv(
        folder / "rows.csv", workshop.translated_rows(30), ("source", "target")
    )
    recipe = workshop.write_recipe(
        folder,
        name="django-translator",
        task="seq2seq",
        data={
            corpus: {"train": rows, "languages": {"source": "en_XX", "target": code}}
            for corpus, code in (("german", "de_DE"), ("french", "fr_XX"))
        },
        tokenizer={"mode": "replace", "size": 60},
        model={"config": TINY_MBART},
        train={"steps": 2},
        holdout=False,
    )
    results = train_and_promote(recipe, "django-translator")
    shutil.copytree(results["finetune"] / "model", "translator")
    shutil.copy(next(results["tokenizer"].rglob("sentencepiece.model")), ".")


def export_reranker(folder, base):
    """Leaves the export in the working directory."""
    folder.mkdir()
    rows = workshop.write_csv(
        folder / "pairs.csv", workshop.translated_rows(30), ("query", "positive")
    )
    settings = {"model": base, "train": {"steps": 2}, "holdout": False}
    recipe = workshop.write_recipe(
        folder, task="reranking", data={"help": {"train": rows}}, **settings
    )
    trained = run_until(workshop.job_of(recipe), "finetune")["finetune"]
    shutil.copytree(trained.folder / "model", "help-reranker")


@pytest.fixture(scope="module")
def run_block(project):
    """Runs a block once, and returns the names that it has defined."""

    @cache
    def run(block):
        # As a file, because Prefect and pydantic read the source of flows and classes.
        name = f"{block.page.stem}_{block.line}".replace("-", "_")
        file = project / f"{name}.py"
        file.write_text(block.code, encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, file)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return vars(module)

    return run


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A plug-in reader, as corpusmill builds it."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "kept_reader.py").write_text(
        "from corpusmill.corpora import RecordReader\n"
        "class Kept(RecordReader):\n"
        "    def records(self):\n"
        "        Kept.instance = self\n"
        "        yield 1, {'text': 'a row'}\n"
    )
    data = {"rows": {"train": "kept_reader.py", "format": "kept_reader:Kept"}}
    recipe = workshop.write_recipe(folder, task="masked-lm", data=data)
    assert list(preview(corpusmill.load_recipe(recipe), "train")) == [{"text": "a row"}]
    return sys.modules["kept_reader"].Kept.instance


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_a_python_block_runs(block, run_block):
    run_block(block)


def takes(function, arguments):
    """Whether the call fits. An argument written as a name must be the parameter of that name."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional, by_name = [], {}
    for argument in filter(None, re.split(r", *", arguments)):
        name, is_keyword, _ = argument.partition("=")
        if is_keyword:
            by_name[name] = None
        else:
            positional.append(name)
    try:
        bound = inspect.Signature(parameters).bind(*positional, **by_name).arguments
    except TypeError:
        return False
    return all(given == name for name, given in bound.items() if given and given.isidentifier())


def offers(owner, name, arguments):
    """Whether `owner` has this dotted name, and takes these arguments if there are any."""
    if inspect.isroutine(owner) or (inspect.isclass(owner) and not hasattr(owner, name)):
        return arguments is None and name in inspect.signature(owner).parameters
    try:
        found = reduce(getattr, name.split("."), owner)
    except AttributeError:
        return False
    if inspect.ismodule(found):
        return False
    return arguments is None or takes(getattr(found, "fn", found), arguments)


@pytest.fixture
def missing_names(run_block, reader):
    """Finds the names and signatures that a section shows and the code lacks."""

    def find(page, heading):
        defined = {"reader": reader}
        for block in blocks("python"):
            if (block.page.name, block.heading) == (page, heading):
                defined |= run_block(block)
        namespace = SimpleNamespace(**defined)
        owners = [namespace, *API_SECTIONS[page, heading](namespace)]
        ignored = {*OTHER_WORDS.get((page, heading), "").split(), *vars(builtins)}
        spans = inline_code(section(next(ROOT.glob(f"docs/**/{page}")), heading))
        shown = [PYTHON_NAME.fullmatch(span) for span in spans if span not in ignored]
        assert any(shown)
        return [
            match[0]
            for match in filter(None, shown)
            if not any(offers(owner, match["name"], match["arguments"]) for owner in owners)
        ]

    return find


@pytest.mark.parametrize(("page", "heading"), API_SECTIONS)
def test_the_python_names_of_a_section_exist(page, heading, missing_names):
    assert missing_names(page, heading) == []


def test_a_removed_name_or_a_renamed_parameter_is_noticed(missing_names, monkeypatch):
    monkeypatch.delattr("corpusmill.tasks.evaluate_rival")
    monkeypatch.setattr("corpusmill.tasks.evaluate", lambda job, data, export: None)
    monkeypatch.delattr(corpora.Reader, "fault")
    monkeypatch.delattr(corpora.Reader, "unit")
    assert missing_names("python.md", "In your own flows") == [
        "evaluate(job, data, model)",
        "evaluate_rival(job, data)",
    ]
    fault, unit = missing_names("extending.md", "A reader")
    assert "self.fault(" in fault and unit == "unit"


def public_names():
    """The names of each module, from the table in compatibility.md."""
    table = section(ROOT / "docs/reference/compatibility.md", "Python names")
    rows = [inline_code(line) for line in table.splitlines() if line.startswith("| [`corpusmill")]
    return {module: set(names) for module, *names in rows}


@pytest.mark.parametrize(("module_name", "names"), public_names().items())
def test_a_public_module_has_the_listed_names_and_exports_no_others(module_name, names):
    module = importlib.import_module(module_name)
    assert [name for name in names if not hasattr(module, name)] == []
    assert set(getattr(module, "__all__", names)) == names


def test_the_blocks_import_only_public_names():
    public = public_names()
    for block in blocks("python"):
        for module, names in re.findall(r"^from (corpusmill\S*) import (.*)", block.code, re.M):
            for name in names.split(", "):
                assert name in public.get(module, ()) or f"{module}.{name}" in public, str(block)
