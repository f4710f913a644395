"""An export keeps its transforms and settings as a base, a rival and a teacher."""

import gc
import json
import shutil
import subprocess
import sys

import pytest
import transformers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from trained_models import answer, trained, translator_recipe
from workshop import classifier_recipe, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, finetune, load_model, load_recipe
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.layout import read_trained_on
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.steps.resolve import resolve_job

# Applied twice, or not at all, it leaves words that the model does not know.
PLUG_IN = """from corpusmill.config.settings import LocalFile
from corpusmill.transforms import TextTransform


class Decipher(TextTransform):
    cipher: LocalFile

    def change(self, text):
        return text[:: int(self.cipher.read_text())]
"""
DECIPHER = {"deciphering:Decipher": {"cipher": "cipher.txt"}}
BACKWARDS = [(text[::-1], label) for text, label in labelled_rows(900)]


def backwards_recipe(folder, base, rows=BACKWARDS[600:], **settings):
    recipe = classifier_recipe(folder, base, **settings)
    write_csv(folder / "rows.csv", rows)
    return recipe


def names(job, corpus="things"):
    return job.recipe.pipe(corpus).names


def card_of(export):
    return json.loads((export / "corpusmill/card.json").read_text())


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "deciphering.py").write_text(PLUG_IN)
    (folder / "cipher.txt").write_text("-1")
    return folder


@pytest.fixture
def reader(project, tiny_bert):
    """A classifier of reversed text, trained once."""
    if not (project / "export").exists():
        recipe = backwards_recipe(project, tiny_bert, BACKWARDS[:600], transforms=[DECIPHER])
        shutil.copytree(export_of(recipe, "model.max_length=20"), project / "export")
    return project / "export"


@pytest.fixture
def pretend(tmp_path, tiny_bert):
    """Makes an export of the untrained model, with the card of a recipe."""

    def export(**settings):
        shutil.copytree(tiny_bert, folder := tmp_path / "pretend", dirs_exist_ok=True)
        recipe = load_recipe(classifier_recipe(tmp_path, tiny_bert, **settings))
        ExportConfig.write(folder, recipe, ["text"], {})
        return folder

    return export


@pytest.mark.parametrize("repeated", [False, True])
def test_an_export_is_scored_with_its_transforms_once(tmp_path, project, reader, repeated):
    shutil.copy(project / "cipher.txt", tmp_path)
    data, transforms = {"new": {"test": "rows.csv"}}, [DECIPHER] * repeated
    recipe = backwards_recipe(tmp_path, reader, data=data, transforms=transforms, train=False)
    export, scores, _ = trained(recipe)
    assert scores["metrics"]["accuracy"] > 0.95
    assert card_of(export)["corpora"]["new"] == card_of(reader)["corpora"]["things"]
    assert card_of(export)["max_length"] == 20
    assert next(preview(load_recipe(recipe), "test"))["text"] == BACKWARDS[600][0][::-1]
    assert {step.state for step in plan(job_of(recipe))[:-1]} == {"cached"}


def test_training_goes_on_behind_the_transforms_of_the_base(tmp_path, reader):
    job = job_of(backwards_recipe(tmp_path, reader, transforms=["dedupe"], train={"steps": 2}))
    done = run_until(job, "evaluate")
    rival, _ = RivalStep(job, None).run(done)
    for scores in (done["evaluate"], rival):
        assert scores.read_json("metrics.json")["metrics"]["accuracy"] > 0.95
    seen = read_trained_on(done["finetune"].folder / "model")
    assert set(seen) > set(read_trained_on(reader))


def test_as_the_rival_an_export_keeps_what_the_recipe_replaces(tmp_path, reader):
    (tmp_path / "cipher.txt").write_text("1")
    job = job_of(backwards_recipe(tmp_path, reader, transforms=[DECIPHER]))
    rival, _ = RivalStep(job, None).run(run_until(job, "transform"))
    assert rival.read_json("metrics.json")["metrics"]["accuracy"] > 0.95


def test_a_registered_export_reaches_a_worker_that_lacks_its_plug_in(tmp_path, project, reader):
    from corpusmill.tracking.connection import connect
    from corpusmill.tracking.experiments import experiment_id

    client = connect()
    run = client.create_run(experiment_id("reader")).info
    client.create_registered_model("reader")
    job = job_of(project / "recipe.yaml", "model.max_length=20", "train.steps=2")
    export = run_until(job, "finetune")["finetune"]
    tags = {"corpusmill.key": export.path.name, "corpusmill.digest": export.digest("model")}
    client.create_model_version("reader", f"{run.artifact_uri}/model", run.run_id, tags)
    client.set_registered_model_alias("reader", "champion", "1")

    travelling = job_of(backwards_recipe(tmp_path, "reader@champion")).model_dump_json()
    assert str(job.store.root) not in travelling and str(project) not in travelling
    program = (
        "import sys, pyarrow; from corpusmill.recipe.job import Job;"
        "pipe = Job.model_validate_json(sys.argv[1]).recipe.pipe('things');"
        "print(pipe.infer(pyarrow.table({'text': ['god']}))['text'][0])"
    )
    command = [sys.executable, "-P", "-c", program, travelling]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "dog\n"


def test_a_teacher_reads_through_its_own_transforms(tmp_path, tiny_bert, reader):
    # The student can read these texts too, by their last word, but the labels tell it nothing.
    hints = {"animal": "big", "fruit": "red", "tool": "old"}
    rows = [(f"{t} {hints[label]}", list(hints)[n % 3]) for n, (t, label) in enumerate(BACKWARDS)]
    model = {"base": tiny_bert, "teacher": {"base": reader, "alpha": 1}}
    prefix = {"prefix": {"src_prefix": "was pord"}}
    export = export_of(
        backwards_recipe(tmp_path, tiny_bert, rows, model=model, transforms=[prefix])
    )
    assert [answer(export, f"ym dlo ym {hint}") for hint in hints.values()] == list(hints)
    assert [t["name"] for t in card_of(export)["corpora"]["things"]["transforms"]] == ["prefix"]
    assert set(read_trained_on(export)) > set(read_trained_on(reader))


def test_finetune_keeps_the_transforms_of_a_folder_a_result_and_a_pair(reader):
    rows = [{"text": text, "label": label} for text, label in BACKWARDS[600:]]
    options = {"rows": rows[:40], "test": rows[40:], "train": {"steps": 1}}
    first = finetune(reader, **options)
    pair = tuple(second := finetune(first, **options))
    scores = [first.metrics, second.metrics]
    del first, second
    gc.collect()
    scores.append(finetune(pair, **options).metrics)
    assert min(each["accuracy"] for each in scores) > 0.95


def test_generation_settings_stay_unless_the_recipe_sets_them(tmp_path, tiny_t5):
    def search(export):
        found = transformers.GenerationConfig.from_pretrained(export)
        return found.num_beams, found.max_new_tokens

    languages = {"source": "en", "target": "de"}
    data = {"pairs": {"train": "pairs.csv", "languages": languages}}
    recipe = translator_recipe(tmp_path, tiny_t5, data=data, train={"steps": 20})
    base = export_of(recipe, "evaluate.beams=2")
    again = write_recipe(
        tmp_path, task="seq2seq", data={"new": {"test": "pairs.csv"}}, model=base, train=False
    )
    export = export_of(again)
    assert search(export) == search(base)
    assert card_of(export)["corpora"]["new"] == card_of(base)["corpora"]["pairs"]
    assert load_model(export).predict(["old dog"]) == load_model(base).predict(["old dog"])
    assert search(export_of(again, "evaluate={beams: 1, max_new_tokens: 3}")) == (1, 3)


@pytest.mark.parametrize(
    ("own", "merged"),
    [
        (["dedupe", "tokendrop"], ["dedupe", "normalize", "lowercase", "tokendrop"]),
        (["lowercase", "dedupe"], ["normalize", "lowercase", "dedupe"]),
        (["suffix"], ["suffix", "normalize", "lowercase"]),
    ],
)
def test_inherited_transforms_run_after_filters_and_before_noise(tmp_path, pretend, own, merged):
    base = pretend(transforms=["normalize", "lowercase"])
    assert names(job_of(classifier_recipe(tmp_path, base, transforms=own))) == merged


KINDS = ["normalize", "lowercase", "prefix", "suffix"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(KINDS), unique=True),
    st.lists(st.sampled_from([*KINDS, "dedupe", "tokendrop"]), unique=True),
    st.integers(0, 3),
)
def test_both_lists_keep_their_order_or_the_run_stops(tmp_path, pretend, theirs, own, cut):
    data = {"things": {"train": "rows.csv", "transforms": own[:cut]}}
    recipe = classifier_recipe(
        tmp_path, pretend(transforms=theirs), data=data, transforms=own[cut:]
    )
    if [name for name in own if name in theirs] != [name for name in theirs if name in own]:
        with pytest.raises(InputError, match="List them in that order, or leave them out"):
            job_of(recipe)
        return
    job = job_of(recipe)
    assert [name for name in names(job) if name in theirs] == theirs
    assert [name for name in names(job) if name in own] == own
    assert ("dedupe" in job.recipe.transforms) == ("dedupe" in own[cut:])
    assert resolve_job(job.recipe).recipe == job.recipe


def test_each_corpus_gets_its_own_prefix_and_a_new_one_must_choose(tmp_path, pretend):
    def corpus(*prefix):
        return {"train": "rows.csv", "transforms": [{"prefix": {"src_prefix": p}} for p in prefix]}

    def prefixes(**data):
        job = job_of(classifier_recipe(tmp_path, base, data=data, transforms=["dedupe"]))
        assert job.recipe.transforms == ["dedupe"]
        return [[t.src_prefix for t in job.recipe.pipe(c).transforms[:-1]] for c in data]

    base = pretend(data={"mail": corpus("big"), "chat": corpus("old")})
    assert prefixes(chat=corpus(), mail=corpus()) == [["old"], ["big"]]
    assert prefixes(chat=corpus("red"), post=corpus("new")) == [["red"], ["new"]]
    with pytest.raises(InputError, match=r"data\.post is none of them.*\(chat, mail\)"):
        prefixes(post=corpus())


def test_a_transform_that_would_break_another_task_is_left_out(tmp_path, pretend, caplog):
    base = pretend(transforms=["lowercase"])
    job = job_of(classifier_recipe(tmp_path, base, task="question-answering"))
    assert names(job) == []
    assert "without its transform 'lowercase'" in caplog.text
