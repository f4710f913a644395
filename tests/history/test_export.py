"""`corpusmill export` and `run --output`: the folder, its card, and the program in that card."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from promises.shapes import assert_holds
from transformers import AutoModelForSeq2SeqLM, MBart50Tokenizer, MBartConfig, MBartTokenizer
from typer.testing import CliRunner
from workshop import job_of

from corpusmill import InputError, load_model
from corpusmill.api.hub_card.card import hub_card
from corpusmill.api.hub_card.scores import Score
from corpusmill.cli.commands import app
from corpusmill.cli.output import copy_result, export_model
from corpusmill.cli.summary import not_promoted_note
from corpusmill.flows.outcome import Finished
from corpusmill.inference.example_input import example_input
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives import OBJECTIVES
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.run_scores import run_scores
from corpusmill.store import Artifact, write_json
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.version import ERASED

SAMPLE = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
TEXTS = ["My old DOG", "a red Plum", "the big saw was here", "is there a", "cat pear drill"]
HOSTILE = "```\n---\n<img src=x> [a](b) | {x} '\"); raise SystemExit #"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(SAMPLE, folder, filter="data")
    return folder


def changed_copy(released, task, folder, *, transforms=None, calibration=None, **config):
    """One of the release's exports, with other settings."""
    shutil.copytree(released / "exports" / task / "model", folder)
    content = json.loads((folder / "corpusmill/card.json").read_text())
    content["inputs"] = config.pop("inputs", content["inputs"])
    content["facts"] |= config
    if transforms is not None:
        saved = [{"format": 1, "name": name, "options": options} for name, options in transforms]
        content["corpora"]["rows"]["transforms"] = saved
    write_json(folder / "corpusmill/card.json", content)
    if calibration:
        write_json(folder / "corpusmill/calibration.json", {"format": 1, **calibration})
    return folder


def labels(kind, names):
    return {"kind": kind, "names": names, "separator": ",", "notation": "name"}


def blocks_of(card):
    return MarkdownIt("commonmark").enable("table").parse(ModelCard(card).text)


def assert_program_agrees(folder, inputs, monkeypatch):
    """Runs the card's program, and returns its answers."""
    card = (folder / "README.md").read_text()
    [program] = [block.content for block in blocks_of(card) if block.type == "fence"]
    assert "import corpusmill" not in program and "from corpusmill" not in program
    monkeypatch.chdir(folder)
    exec(program, names := {})
    answers = [names["predict"](**given) for given in inputs]
    assert_holds(load_model(folder).predict(inputs), answers)
    return answers


def model_of(router, number):
    return router.runs[number - 1]["finetune"].folder / "model"


def contents(folder):
    return dict(Artifact.of(folder).files)


def test_a_version_is_written_with_its_scores_data_and_transforms(router, tmp_path, monkeypatch):
    out, stored = tmp_path / "out", contents(model_of(router, 2))
    result = CliRunner().invoke(app, ["export", "router@2", str(out), "--json"])
    written = json.loads(result.stdout)
    assert (written["version"], written["card"], written["files"]) == (2, "README.md", [*stored])
    assert stored.items() < contents(out).items() and stored == contents(model_of(router, 2))

    card, scores = ModelCard.load(out / "README.md"), router.runs[1]["evaluate"]
    summary = scores.read_json("metrics.json")
    shown = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert shown == pytest.approx(summary["metrics"], rel=1e-3)
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", None)
    low, high = summary["intervals"]["calibration_error"]
    assert f"| {low:.4g} to {high:.4g} |".replace("-", "\\-") in card.text
    assert "| tickets | 500 | 0 | 0 |" in card.text and "| any | lowercase |" in card.text
    whole = str(card).replace("\\", "")
    assert "tickets.csv" not in whole and str(tmp_path.parent) not in whole
    assert not [text for text, _ in router.rows if text in whole]
    assert "logits / " in whole
    assert_program_agrees(out, [{"text": text} for text in TEXTS], monkeypatch)

    # As a base, it has the digest that it has without a card, so a new card retrains nothing.
    pinned = PinnedBase.in_folder(out)
    (out / "README.md").unlink()
    assert PinnedBase.in_folder(out) == pinned


def test_a_run_writes_the_same_card_and_says_if_its_model_is_not_live(router, tmp_path):
    artifacts, job = router.runs[2], job_of(router.folder / "recipe.yaml")
    outcome = run_scores(job, artifacts) | {
        "steps": [{"name": name, "path": str(each.path)} for name, each in artifacts.items()],
        "model": str(model_of(router, 3)),
        "version": 3,
    }
    copy_result(Finished(job, outcome), tmp_path / "run")
    export_model("router@3", tmp_path / "exported")
    assert contents(tmp_path / "run") == contents(tmp_path / "exported")

    live = int(connect().get_model_version_by_alias("router", "champion").version)
    live_note, other_note, early_note = (
        not_promoted_note(Finished(job, outcome | {"version": number}), Path("out"))
        for number in (live, live % 3 + 1, None)
    )
    assert live_note is None and "before the gate" in early_note
    assert "was not promoted. `corpusmill export router@champion out`" in other_note


def test_exporting_again_replaces_only_what_corpusmill_wrote(router, released, tmp_path):
    out = tmp_path / "out"
    export_model(str(released / "exports/token-detection/model"), out)
    (out / "notes.txt").write_text("mine")
    export_model("router@1", out)
    ours = {"README.md", ".corpusmill-output.json", *contents(model_of(router, 1))}
    assert contents(out).keys() == {*ours, "notes.txt"} and not (out / "generator").exists()

    export_model(str(out), tmp_path / "copy")
    assert contents(tmp_path / "copy") == {name: contents(out)[name] for name in ours}

    edited = (out / "README.md").read_text().replace("---\n", "---\nlicense: mit\n", 1)
    (out / "README.md").write_text(edited)
    assert export_model("router@2", out)["card"] == "MODEL_CARD.md"
    assert (out / "README.md").read_text() == edited
    assert "version 2" in (out / "MODEL_CARD.md").read_text()

    (out / "generation_config.json").write_text("mine")
    before = contents(out)
    for model, folder, error in [
        (released / "exports/seq2seq/model", out, "is in the way"),
        (out, out, "own folder"),
        (out, out / "inner", "own folder"),
        ("router@1", tmp_path, "did not write"),
        ("router@1", out / "notes.txt", "did not write"),
    ]:
        with pytest.raises(InputError, match=error):
            export_model(str(model), folder)
    assert contents(out) == before


def test_at_no_moment_does_a_part_of_a_model_look_whole(released, tmp_path, monkeypatch):
    """The folder is copied before each change to it, which is what a kill then would leave."""
    old, new = (released / "exports" / task / "model" for task in ("seq2seq", "masked-lm"))
    out, moments = tmp_path / "out", []
    export_model(str(old), out)
    whole = [contents(out)]

    def watched(change):
        def changed(*arguments, **options):
            moments.append(tmp_path / str(len(moments)))
            shutil.copytree(out, moments[-1], copy_function=lambda a, b: Path(b).hardlink_to(a))
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for owner, name in ((shutil, "copyfile"), (Path, "unlink"), (Path, "replace")):
            patch.setattr(owner, name, watched(getattr(owner, name)))
        export_model(str(new), out)
    whole.append(contents(out))
    assert len(moments) > 15
    for moment in moments:
        found = {name: digest for name, digest in contents(moment).items() if "partial" not in name}
        assert found in whole or not list(moment.rglob("config.json"))
        export_model(str(new), moment)
        assert contents(moment) == whole[1]


def test_a_version_of_the_release_is_written_until_it_is_erased(released, tmp_path):
    client, tags = connect(), json.loads((released / "facts.json").read_text())["tags"]
    run = client.create_run(experiment_id("things")).info
    client.log_artifacts(run.run_id, str(released / "version"), "model")
    client.set_tag(run.run_id, "digest.transform", "0")
    client.create_registered_model("things")
    client.create_model_version("things", f"{run.artifact_uri}/model", run.run_id, tags)
    client.set_registered_model_alias("things", "champion", "1")

    def card():
        export_model("things@champion", tmp_path / "out")
        return (tmp_path / "out/README.md").read_text()

    assert "| all corpora | accuracy | 1 |  |" in card() and "/sample" not in card()
    [reports] = released.glob("store/artifacts/evaluate/*/reports")
    client.log_artifacts(run.run_id, str(reports), "reports")
    assert "| rows | accuracy | 1 | 1 to 1 |" in card()
    assert "**The program below lacks normalize**" in card()
    assert load_model(tmp_path / "out").predict(["a plum"])[0]["prediction"] == "fruit"

    client.set_model_version_tag("things", "1", ERASED, "2027-01-01")
    with pytest.raises(InputError, match="was erased"):
        export_model("things@1", tmp_path / "other")
    assert not (tmp_path / "other").exists()


# The sample has no search model. tests/search/test_use.py checks those.
@pytest.mark.parametrize(
    "task", [t for t in OBJECTIVES.names() if not OBJECTIVES.find(t).roles.are_for_search]
)
def test_the_program_answers_as_corpusmill_does(task, released, tmp_path, monkeypatch):
    source = released / "exports" / task / "model"
    if task == "preference":  # The sample has none, but it ships as any chat model does.
        source = changed_copy(released, "causal-lm", tmp_path / "chat", inputs=["messages"])
        content = json.loads((source / "corpusmill/card.json").read_text())
        write_json(source / "corpusmill/card.json", content | {"task": task})
    export_model(str(source), tmp_path / "out")
    config = ExportConfig.read(tmp_path / "out")
    inputs = {
        "token-classification": [{"tokens": text.split()} for text in TEXTS],
        "question-answering": [{"question": "is there a", "context": text} for text in TEXTS],
        "masked-lm": [{"text": f"[MASK] {text} [MASK] here"} for text in TEXTS],
        "seq2seq": [{"source": text} for text in ("old cat", "dog", "big red dog here")],
        "preference": [{"messages": [{"role": "user", "content": text}]} for text in TEXTS],
    }.get(task, [{config.inputs[0]: text} for text in TEXTS])
    assert_program_agrees(tmp_path / "out", [*inputs, example_input(config)], monkeypatch)


ABSTAINS = {"precision": 0.9, "answered": 30, "right": 29}
CLASSES = ["animal", "fruit", "tool"]
AFFIXES = [
    ("prefix", {"src_prefix": "<DE> Big", "tgt_prefix": "<out>"}),
    ("lowercase", {}),
    ("suffix", {"src_suffix": "here", "tgt_suffix": "hier"}),
]
VARIANTS = {
    "abstaining": {"calibration": {"temperature": 2, "abstention": ABSTAINS | {"threshold": 0.96}}},
    "multi-label": {
        "labels": labels("multi", CLASSES),
        "calibration": {
            "temperature": 2,
            "offsets": [0.5, 0, -0.5],
            "thresholds": [0.3, 0.2, 0.6],
            "abstention": ABSTAINS | {"threshold": -1.5},
        },
    },
    "regression": {"labels": labels("regression", []), "classes": []},
    "pairs": {"inputs": ["text", "text_pair"], "transforms": AFFIXES},
    "affixes": {"task": "seq2seq", "transforms": AFFIXES, "answering": {"beams": 3}},
    "plain text": {"task": "causal-lm", "inputs": ["text"]},
    "chat": {"task": "causal-lm", "inputs": ["messages"], "transforms": [("lowercase", {})]},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_program_follows_the_models_settings(variant, released, tmp_path, monkeypatch):
    settings = {"task": "text-classification", **VARIANTS[variant]}
    model = changed_copy(released, folder=tmp_path / "model", **settings)
    export_model(str(model), tmp_path / "out")
    roles = ExportConfig.read(model).inputs
    inputs = [
        {r: [{"role": "user", "content": text}] if r == "messages" else text for r in roles}
        for text in TEXTS
    ]
    answers = assert_program_agrees(tmp_path / "out", inputs, monkeypatch)
    if "calibration" in settings:
        assert {answer["abstain"] for answer in answers} == {True, False}


@pytest.mark.parametrize(
    ("task", "fitted"),
    [
        ("question-answering", {"min_answer_margin": 1000.0}),
        ("token-detection", {"scale": 0.5, "offset": 1.0, "threshold": 0.02}),
    ],
)
def test_the_program_follows_a_threshold(task, fitted, released, tmp_path, monkeypatch):
    model = changed_copy(released, task, tmp_path / "model", calibration={"inputs": 40, **fitted})
    config = json.loads((model / "config.json").read_text())
    write_json(model / "config.json", config | {"answer_may_be_empty": True})
    export_model(str(model), tmp_path / "out")
    asks = task == "question-answering"
    inputs = [{"question": "is there a", "context": t} if asks else {"text": t} for t in TEXTS]
    answers = assert_program_agrees(tmp_path / "out", inputs, monkeypatch)
    before = load_model(released / "exports" / task / "model").predict(inputs)
    assert [a["prediction"] for a in answers] != [a["prediction"] for a in before]


@pytest.mark.parametrize("tokenizer_class", [MBart50Tokenizer, MBartTokenizer])
def test_the_program_gives_mbart_its_languages(tokenizer_class, tmp_path, monkeypatch):
    """mBART-50 has the language's code before a text, and the first mBART after it."""
    model, pieces = tmp_path / "model", [*"▁abcdefghijklmnopqrstuvwxyz"]
    vocab = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", *pieces)]
    tokenizer = tokenizer_class(vocab=vocab, src_lang="en_XX", model_max_length=64)
    tokenizer.save_pretrained(model)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{part}_{k}": v for part in ("encoder", "decoder") for k, v in sizes.items()}
    torch.manual_seed(0)
    config = MBartConfig(vocab_size=len(tokenizer), d_model=16, init_std=1.0, **sizes)
    config.decoder_start_token_id = tokenizer.eos_token_id
    mbart = AutoModelForSeq2SeqLM.from_config(config)
    mbart.final_logits_bias[0, tokenizer.all_special_ids] = -100
    mbart.save_pretrained(model)
    corpus = {"transforms": [], "languages": {"source": "de_DE", "target": "ro_RO"}}
    facts = {"answering": {"max_new_tokens": 8}}
    content = {"task": "seq2seq", "inputs": ["source"], "facts": facts, "max_length": None}
    write_json(model / "corpusmill/card.json", {"format": 1, **content, "corpora": {"a": corpus}})

    export_model(str(model), tmp_path / "out")
    assert ModelCard.load(tmp_path / "out/README.md").data.language == ["de", "ro"]
    inputs = [{"source": text.lower()} for text in TEXTS]
    answers = assert_program_agrees(tmp_path / "out", inputs, monkeypatch)
    assert len({answer["prediction"] for answer in answers}) > 1


def test_users_text_stays_text(released, tmp_path, monkeypatch):
    classes = [HOSTILE, "**b**", "no"]
    model = changed_copy(
        released,
        "text-classification",
        tmp_path / "model",
        transforms=[("prefix", {"src_prefix": HOSTILE, "tgt_prefix": ""})],
        labels=labels("single", classes),
        classes=classes,
    )
    config = json.loads((model / "config.json").read_text())
    config |= {"id2label": dict(enumerate(classes)), "label2id": None}
    write_json(model / "config.json", config)
    export_model(str(model), tmp_path / "out")
    assert_program_agrees(tmp_path / "out", [{"text": "dog"}], monkeypatch)

    card = hub_card(model, {"name": HOSTILE}, [Score(HOSTILE, HOSTILE, 0.5)])
    [result] = ModelCard(card).data.eval_results
    assert (result.dataset_name, result.metric_type) == (HOSTILE, HOSTILE)
    inline = [token for block in blocks_of(card) for token in block.children or ()]
    assert {token.content for token in inline if token.type == "html_inline"} <= {"<br>"}
    assert not {"link_open", "image", "strong_open"} & {token.type for token in inline}
    assert {"**b**", HOSTILE.replace("\n", "\\n")} <= {token.content for token in inline}


def test_the_card_has_no_query_path_or_secret(released, tmp_path):
    transforms = [("mine:Lookup", {"key": "hunter2", "table": "/home/ann/table"})]
    model = changed_copy(released, "masked-lm", tmp_path / "model", transforms=transforms)
    query = "SELECT body FROM tickets"
    record = {
        "name": "router",
        "base": {"name": "org/small-bert", "commit": "a" * 40, "digest": "b" * 64},
        "teacher": {"name": "/home/ann/teacher@2", "digest": "c" * 64},
        "data": {"tickets": {"train": [{"file": query, "rows": 7}]}},
        "settings": {"data": {"tickets": {"train": {"sql": query}}}},
    }
    card = hub_card(model, record)
    assert ModelCard(card).data.base_model == "org/small-bert" and "| tickets | 7 |" in card
    assert not re.search("hunter2|/home|SELECT", card)
