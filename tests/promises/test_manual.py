"""The reference, the links, the example recipes and the manual's plug-ins match the code."""

import re

import pytest
import reference
from promises.pages import PAGES, ROOT, blocks, prose
from trained_models import trained, translator_recipe
from transformers import AutoTokenizer
from workshop import write_recipe

from corpusmill import load_recipe
from corpusmill.evaluation.results import read_results
from corpusmill.objectives import OBJECTIVES
from corpusmill.steps.preview import preview
from corpusmill.steps.resolve import resolve_job

EXAMPLES = sorted(ROOT.glob("examples/*.yaml"))
EXAMPLES_WITH_A_SCRIPT = sorted(ROOT.glob("examples/*/*.yaml"))


def test_the_reference_is_that_of_the_model():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make docs`"


def test_every_key_has_a_description():
    for path, schema in (*reference.recipe_sections(), *reference.transform_sections()):
        for key, field in schema.get("properties", {}).items():
            for_both_sides = schema["properties"].get(key.partition("_")[2], {})
            assert field.get("description") or for_both_sides.get("description"), (path, key)


@pytest.mark.parametrize(
    "example", [*EXAMPLES, *ROOT.glob("benchmarks/*.yaml")], ids=lambda path: path.stem
)
def test_an_example_is_valid_and_finds_its_files(example, request):
    recipe = load_recipe(example)
    request.getfixturevalue("shared_data")
    parts = resolve_job(recipe, with_base=False).parts
    assert all(files for splits in parts.values() for files in splits.values())


def test_every_task_has_an_example():
    tasks = {load_recipe(example).task for example in (*EXAMPLES, *EXAMPLES_WITH_A_SCRIPT)}
    assert tasks == set(OBJECTIVES.names())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


@pytest.fixture
def plug_ins(tmp_path):
    """The blocks whose first line names their file."""
    for block in blocks("python"):
        if named := re.match(r"# (\w+\.py)", block.code):
            (tmp_path / named[1]).write_text(block.code)


def test_the_reader_and_the_transform_of_the_manual_work(plug_ins, tmp_path):
    (tmp_path / "rows.txt").write_text("__label__late order 66\n")
    recipe = write_recipe(
        tmp_path,
        task="text-classification",
        data={"rows": {"train": "rows.txt", "format": "my_readers:FastText"}},
        transforms=[{"my_transforms:HideNumbers": {"symbol": "#"}}],
    )
    assert list(preview(load_recipe(recipe), "train")) == [{"text": "order ##", "label": "late"}]


def test_the_task_of_the_manual_trains_a_new_model(plug_ins, tmp_path):
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    recipe = translator_recipe(
        tmp_path,
        None,
        task="my_tasks:Spelling",
        transforms=[],
        tokenizer={"mode": "replace", "type": "word"},
        model={"config": {"model_type": "t5", "dropout_rate": 0.0, **shape}},
    )
    export, scores, folder = trained(recipe, "train.learning_rate=0.01")
    right = [result.prediction in result.reference for result in read_results(folder)]
    assert scores["metrics"]["exact_match"] == pytest.approx(sum(right) / len(right))
    assert scores["metrics"]["chrf"] > 30
    assert AutoTokenizer.from_pretrained(export).tokenize("dog", add_special_tokens=True) == [
        "dog",
        "</s>",
    ]


@pytest.mark.parametrize("example", EXAMPLES_WITH_A_SCRIPT, ids=lambda path: path.stem)
def test_an_example_whose_data_a_script_makes_is_valid(example):
    assert load_recipe(example).model
