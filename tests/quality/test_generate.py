"""`data.NAME.generate`: pseudo-labels, back-translation and distillation."""

import json
import math
import shutil

import pytest
import torch
import yaml
from in_process import train_here
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer
from workshop import job_of, labelled_rows, translated_rows, write_csv, write_recipe

from corpusmill import InputError, load_model, load_recipe
from corpusmill.api.audit.auditing import audit_job
from corpusmill.api.hub_card.card import hub_card
from corpusmill.data.prepared import RAW_VALID, PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.generated_rows import FLAW, SCORE, in_notation
from corpusmill.preprocessing.passes.generate import GeneratePass
from corpusmill.report import DataReport
from corpusmill.steps.erasure.plan import make_plan
from corpusmill.steps.erasure.survey import Survey
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.steps.resolve import resolve_job
from corpusmill.store import Store, users
from corpusmill.tracking.model_card import model_card

ROWS = labelled_rows(500)
LABELLED, UNLABELLED, TEST = ROWS[:200], ROWS[200:440], ROWS[440:]
PAIRS = translated_rows(260)


@pytest.fixture(scope="module", autouse=True)
def one_mlflow(tmp_path_factory):
    """Creating its database takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/db")
        yield


def export_of(folder, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr("corpusmill.steps.finetune.train_in_child", train_here)
        job = job_of(write_recipe(folder, holdout=False, **settings))
        return run_until(job, "finetune")["finetune"].folder / "model"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, tiny_bert):
    """It has trained on the first ten test rows too."""
    folder = tmp_path_factory.mktemp("classifier")
    data = {"things": {"train": write_csv(folder / "rows.csv", LABELLED + TEST[:10])}}
    train = {"steps": 40, "learning_rate": 0.005}
    return export_of(folder, task="text-classification", data=data, model=tiny_bert, train=train)


@pytest.fixture(scope="module")
def translator(tmp_path_factory, tiny_t5):
    """English to German. It has trained on the first 200 pairs."""
    folder = tmp_path_factory.mktemp("translator")
    rows = write_csv(folder / "pairs.csv", PAIRS[:200], ("source", "target"))
    data = {"pairs": {"train": rows}}
    train = {"steps": 40, "learning_rate": 0.003, "batch_size": 16}
    return export_of(folder, task="seq2seq", data=data, model=tiny_t5, train=train)


@pytest.fixture
def applied(monkeypatch):
    """The size of each chunk that the model is run on."""
    sizes, apply = [], GeneratePass.apply

    def counting(self, rows, state):
        sizes.append(len(rows))
        return apply(self, rows, state)

    monkeypatch.setattr(GeneratePass, "apply", counting)
    monkeypatch.setattr(GeneratePass, "chunk_rows", 100)
    return sizes


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def labelling_recipe(folder, generator, texts=None, **settings):
    texts = texts or [text for text, _ in UNLABELLED]
    data = {
        "things": {
            "train": write_csv(folder / "rows.csv", LABELLED),
            "test": write_csv(folder / "test.csv", TEST),
        },
        "log": {
            "train": write_lines(folder / "log.txt", texts),
            "generate": {"model": generator, "role": "label"},
        },
    }
    return write_recipe(folder, **{"task": "text-classification", "data": data} | settings)


def back_translation_recipe(folder, generator, lines, **settings):
    """German to English. The translator has trained on the first five test references."""
    header = ("target", "source")
    data = {
        "pairs": {
            "train": write_csv(folder / "pairs.csv", PAIRS[:50], header),
            "test": write_csv(folder / "test.csv", PAIRS[195:220], header),
        },
        "mono": {
            "train": write_lines(folder / "mono.en", lines),
            "generate": {"model": generator, "role": "source"},
        },
    }
    return write_recipe(folder, task="seq2seq", data=data, holdout=False, **settings)


def rows_of(artifacts, split, corpus):
    shards = PreparedData(artifacts["transform"]).shards(split, corpus)
    return [row for each in shards for row in roles_only(read_shard(each.path)).to_pylist()]


def is_whole(answer):
    return (
        answer["prediction"] and "<unk>" not in answer["prediction"] and "truncated" not in answer
    )


def report_of(job, artifacts):
    return DataReport(job, artifacts["transform"]).markdown()


def test_plain_lines_get_the_models_labels_and_are_never_held_out(tmp_path, classifier):
    # The log has every labelled text too, which must not keep those from being held out.
    texts = [text for text, _ in ROWS]
    recipe = labelling_recipe(tmp_path, classifier, texts, labels={"map": {"tool": "thing"}})
    job = job_of(recipe)
    done = run_until(job, "transform", check=True)
    valid = [row["text"] for row in rows_of(done, "valid", "things")]
    assert len(valid) > 10
    assert not any(rows_of(done, split, "log") for split in ("valid", RAW_VALID, "test"))
    kept = [text for text in texts if text not in (*dict(LABELLED), *dict(TEST))]
    predictions = [answer["prediction"] for answer in load_model(classifier).predict(kept)]
    expected = [
        {"text": text, "label": label.replace("tool", "thing")}
        for text, label in zip(kept, predictions, strict=True)
    ]
    assert rows_of(done, "train", "log") == expected
    assert "Model-labelled rows" in report_of(job, done)
    assert "has a label in another corpus" in report_of(job, done)
    marks = [row.get("model-labelled") for row in preview(load_recipe(recipe), "train")]
    assert marks == [None] * (len(LABELLED) - len(valid)) + ["label"] * len(kept)
    audited = audit_job(load_recipe(recipe, [f"model={classifier}"]))
    assert (list(audited.recipe.data), audited.pass_models) == (["things"], {})


def test_only_training_labels_are_replaced_and_in_the_files_notation(tmp_path, classifier):
    names = ["tool", "animal", "fruit"]
    header = ("text", "class")
    tested = [(text, str(names.index(label))) for text, label in TEST]
    corpus = {
        "train": write_csv(tmp_path / "wrong.csv", [(t, "") for t, _ in UNLABELLED], header),
        "test": write_csv(tmp_path / "test.csv", tested, header),
        "columns": {"label": "class"},
        "generate": {"model": classifier, "role": "label"},
    }
    settings = {"task": "text-classification", "labels": {"names": names}}
    job = job_of(write_recipe(tmp_path, data={"log": corpus}, **settings))
    done = run_until(job, "transform", check=True)
    answers = load_model(classifier).predict(text for text, _ in UNLABELLED)
    positions = [str(names.index(answer["prediction"])) for answer in answers]
    assert [row["label"] for row in rows_of(done, "train", "log")] == positions
    assert [tuple(row.values()) for row in rows_of(done, "test", "log")] == tested


def test_only_new_texts_are_generated_and_a_killed_pass_resumes(
    tmp_path, classifier, applied, monkeypatch
):
    recipe = labelling_recipe(tmp_path, classifier)
    counting = GeneratePass.apply

    def killed_in_second_chunk(self, rows, state):
        if applied:
            raise KeyboardInterrupt
        return counting(self, rows, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GeneratePass, "apply", killed_in_second_chunk)
        run_until(job_of(recipe), "generate")
    monkeypatch.setattr(users, "GRACE_SECONDS", 0)
    collect_garbage(Store.from_environment())
    assert list(run_until(job_of(recipe), "generate"))[-1] == "generate log"
    assert applied == [100, 100, 40]

    texts = [text for text, _ in UNLABELLED]
    write_lines(tmp_path / "log.txt", ["", *texts, "one more dog"])
    run_until(job_of(recipe), "ingest")
    (planned,) = (step for step in plan(job_of(recipe)) if step.step == "generate")
    assert planned[1:] == ("generate log", "compute", "the rows of log changed")
    run_until(job_of(recipe), "transform")
    assert applied[3:] == [41]

    scores = [answer["score"] for answer in load_model(classifier).predict(texts)]
    least = sum(sorted(scores)[119:121]) / 2
    with monkeypatch.context() as patch:
        patch.delattr(GeneratePass, "prepare")
        write_lines(tmp_path / "log.txt", texts)
        job = job_of(recipe, f"data.log.generate.min_score={least}")
        done = run_until(job, "transform", check=True)
    sure = [text for text, score in zip(texts, scores, strict=True) if score >= least]
    assert [row["text"] for row in rows_of(done, "train", "log")] == sure
    assert "120 generated, but below min" in report_of(job, done)

    run_until(resolve_job(load_recipe(recipe), force=["generate"]), "generate")
    assert applied[4:] == [100, 100, 40]


def test_a_student_is_not_scored_on_what_its_generator_trained_on(
    tmp_path, classifier, tiny_bert, in_process
):
    job = job_of(labelling_recipe(tmp_path, classifier, model=tiny_bert, train={"steps": 1}))
    done = run_until(job, "evaluate")
    assert done["evaluate"].read_json("metrics.json")["test_rows"]["trained_on"] == 10
    card = yaml.safe_load(model_card(job, done))
    assert card["generated"]["log"]["rows"] == len(UNLABELLED)
    page = hub_card(done["finetune"].folder / "model", card)
    assert "are model-labelled: the label of 240 rows comes from a local model" in page


def test_back_translation_hides_no_reference_and_forget_finds_its_rows(
    tmp_path, translator, tiny_t5, in_process
):
    # The first ten are test references, and the translator has trained on five others.
    lines = [english for english, _ in PAIRS[210:]]
    settings = {"model": tiny_t5, "train": {"steps": 1}, "evaluate": {"max_new_tokens": 2}}
    recipe = back_translation_recipe(tmp_path, translator, lines, **settings)
    job = job_of(recipe)
    done = run_until(job, "evaluate")
    tested = {german for _, german in PAIRS[195:220]}
    answers = load_model(translator).predict(lines[10:])
    expected = [
        {"source": answer["prediction"], "target": line}
        for answer, line in zip(answers, lines[10:], strict=True)
        if is_whole(answer) and answer["prediction"] not in tested
    ]
    assert len(expected) > 5
    assert rows_of(done, "train", "mono") == expected
    assert done["evaluate"].read_json("metrics.json")["test_rows"]["trained_on"] == 5

    def to_forget():
        return make_plan(Survey(resolve_job(load_recipe(recipe), with_passes=False))).stored

    assert not to_forget()
    write_lines(tmp_path / "mono.en", [line for line in lines if line != expected[0]["target"]])
    doomed = to_forget()
    assert {f"artifacts/{done[name].name}" for name in ("generate mono", "finetune")} <= doomed
    chunks = {
        f"artifacts/generate-chunk/{each.name}"
        for each in job.store.root.glob("artifacts/generate-chunk/*")
    }
    assert chunks and chunks <= doomed
    assert f"artifacts/{done['ingest pairs'].name}" not in doomed


def test_a_target_is_removed_after_transforms_as_a_near_twin_and_for_must_pass(
    tmp_path, translator, monkeypatch
):
    # Keep each line, however badly the tiny model translates it.
    monkeypatch.setattr("corpusmill.preprocessing.passes.generate._flaw", lambda *_: None)
    lines = ["cat here", "old dog here", "old cat", "dog here"]
    must_pass = write_csv(tmp_path / "must.csv", [("x", "old cat")], ("source", "target"))
    settings = {"transforms": ["lowercase"], "promote": {"must_pass": must_pass}}
    recipe = back_translation_recipe(tmp_path, translator, lines, **settings)
    write_csv(
        tmp_path / "test.csv", [("y", "Cat here"), ("z", "old dog, here!")], ("source", "target")
    )

    def removed(*changes):
        job = job_of(recipe, *changes)
        report = run_until(job, "transform")["transform"].read_json("report.json")
        train = report["corpora"]["mono"]["splits"]["train"]
        return [[each["line"] for each in train[c]["samples"]] for c in ("overlap", "must_pass")]

    assert removed() == [[1], [3]]
    assert removed("checks.remove_overlap=near") == [[1, 2], [3]]


def test_a_plain_model_distils_redacted_text_and_cut_outputs_are_counted(
    tmp_path, translator, private_home
):
    plain = shutil.copytree(translator, tmp_path / "plain", ignore=lambda *_: ["corpusmill"])
    config = json.loads((plain / "config.json").read_text())
    (plain / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32}))
    rows = [(english, "replaced") for english, _ in PAIRS[:20]]
    rows += [("dog ann@example.org", "bob@example.org"), ("dog " * 40, "")]
    corpus = {
        "train": write_csv(tmp_path / "pairs.csv", rows, ("source", "target")),
        "generate": {"model": plain, "role": "target", "prefix": "old"},
    }
    job = job_of(write_recipe(tmp_path, task="seq2seq", data={"a": corpus}, transforms=["redact"]))
    done = run_until(job, "transform")
    answers = load_model(translator).predict(f"old {source}" for source, _ in rows[:20])
    expected = [answer["prediction"] for answer in answers if is_whole(answer)]
    assert len(expected) > 3
    assert [row["target"] for row in rows_of(done, "train", "a")][: len(expected)] == expected
    generated = read_shard(next(done["generate a"].folder.glob("train/*"))).to_pylist()
    assert generated[-1][FLAW] == "truncated"
    cut = sum(row[FLAW] == "truncated" for row in generated)
    assert f"{cut} generated, but truncated" in report_of(job, done)
    assert "generated, but with an unknown token" in report_of(job, done)
    assert "so nothing can be scored" in report_of(job, done)

    # transformers' loss is the mean over the target's tokens.
    model, tokenizer = (
        each.from_pretrained(plain) for each in (AutoModelForSeq2SeqLM, AutoTokenizer)
    )
    whole = next(n for n, answer in enumerate(answers) if is_whole(answer))
    batch = tokenizer(f"old {rows[whole][0]}", text_target=expected[0], return_tensors="pt")
    assert generated[whole][SCORE] == pytest.approx(math.exp(-model(**batch).loss.item()), 1e-4)

    for file in private_home.glob("store/artifacts/*/**/*.parquet"):
        if not file.relative_to(private_home).parts[2].startswith("ingest"):
            assert "example.org" not in json.dumps(read_shard(file).to_pylist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model=BERT", "no trained head for text classification"),
        ("model=TRANSLATOR", "is a model for seq2seq, and the role 'label' needs"),
        ("model=./nowhere", "data.log.generate.model: .* has no config.json"),
        ("model=trial@champion", "Name one version, such as trial@1"),
        ("role=source", "no role 'source' to generate. Use label"),
        ("prefix=x", "An export applies its own transforms"),
        ("corpus=thing", "no corpus 'thing'. Did you mean 'things'"),
    ],
)
def test_a_wrong_model_fails_at_once(tmp_path, classifier, translator, tiny_bert, change, message):
    change = change.replace("BERT", str(tiny_bert)).replace("TRANSLATOR", str(translator))
    with pytest.raises(InputError, match=message):
        job_of(labelling_recipe(tmp_path, classifier), f"data.log.generate.{change}")


def test_classes_that_no_labelled_row_has_are_reported(tmp_path, classifier):
    recipe = labelling_recipe(tmp_path, classifier)
    for name, rows in (("rows.csv", LABELLED), ("test.csv", TEST)):
        write_csv(tmp_path / name, [(text, f"{label}s") for text, label in rows])
    with pytest.raises(InputError, match="No labelled row has any of the model's classes: 'anim"):
        run_until(job_of(recipe), "transform", check=True)
    job = job_of(recipe, "labels.map={animal: animals, fruit: fruits}")
    data = run_until(job, "transform", check=True)["transform"]
    assert any("no labelled row has: 'tool'." in each for each in DataReport(job, data).warnings())


def test_similarity_scores_the_generated_text(tmp_path, translator, tiny_bert):
    # As read, each pair is a copy, whose similarity is 1.
    rows = [(english, english) for english, _ in PAIRS[:4]]
    copies = write_csv(tmp_path / "copies.csv", rows, ("source", "target"))
    data = {"mono": {"train": copies, "generate": {"model": translator, "role": "target"}}}
    transforms = [{"similarity": {"model": tiny_bert, "min": 0.999}}]
    job = job_of(write_recipe(tmp_path, task="seq2seq", data=data, transforms=transforms))
    with pytest.raises(InputError, match="were dropped by similarity"):
        run_until(job, "transform")


def constant_model(folder, base, logits, problem_type):
    """A plain classifier that gives every text these logits, by class."""
    model = AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(logits)), problem_type=problem_type
    )
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor(list(logits.values()))
    for each in (model, AutoTokenizer.from_pretrained(base)):
        each.save_pretrained(folder / "constant")
    return folder / "constant"


def test_several_generated_classes_need_a_recipe_that_has_several(tmp_path, tiny_bert):
    logits = {"animal": 1.0, "fruit": -1.0, "tool": 1.0}
    model = constant_model(tmp_path, tiny_bert, logits, "multi_label_classification")
    recipe = labelling_recipe(tmp_path, model)
    with pytest.raises(InputError, match="several classes for a text, and the labelled rows have"):
        run_until(job_of(recipe), "transform")
    done = run_until(job_of(recipe, "labels.kind=multi"), "transform", check=True)
    assert {tuple(row["label"]) for row in rows_of(done, "train", "log")} == {("animal", "tool")}
    generated = read_shard(next(done["generate log"].folder.glob("train/*")))
    assert generated[SCORE][0].as_py() == pytest.approx((1 + math.exp(-1)) ** -3)


def test_a_generated_number_has_no_score_and_turns_no_classes_into_numbers(tmp_path, tiny_bert):
    model = constant_model(tmp_path, tiny_bert, {"score": 2.125}, "regression")
    recipe = labelling_recipe(tmp_path, model)

    def transformed(*labels):
        for name, rows in (("rows.csv", LABELLED), ("test.csv", TEST)):
            write_csv(tmp_path / name, [(text, labels[len(text) % 2]) for text, _ in rows])
        return run_until(job_of(recipe), "transform", check=True)

    with pytest.raises(InputError, match="a number for a text, and the labelled rows have one"):
        transformed("1", "2")
    done = transformed("1,05", "2,5")
    scheme = LabelScheme(kind="regression", names=[], decimal_comma=True)
    assert {scheme.read(row["label"]) for row in rows_of(done, "train", "log")} == {2.125}
    assert not done["transform"].read_json("report.json")["corpora"]["log"]["generated"]["scores"]
    assert "Model-labelled rows" in report_of(job_of(recipe), done)


def test_a_generated_class_may_have_its_name_from_after_the_map(tmp_path, classifier):
    labels = {"names": ["tool", "animal", "fruit"], "map": {"fruit": "food"}}
    settings = load_recipe(labelling_recipe(tmp_path, classifier, labels=labels)).labels
    by_position = LabelScheme.infer(settings, ["0", "1", "2"])
    assert [in_notation(by_position, name, "log") for name in ("food", "fruit")] == ["2", "2"]
    as_vectors = LabelScheme.infer(settings, [["0", "1", "1"]])
    assert in_notation(as_vectors, ["food", "tool"], "log") == ["1", "0", "1"]
