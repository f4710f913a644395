"""With `redact`, only the ingested copy has an item, and rows are still known as they were read."""

import json

import pytest
from byte_search import files_with
from typer.testing import CliRunner
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_model
from corpusmill.cli.commands import app
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.flows import prefect_server
from corpusmill.flows.embedded import _wait_until_recorded
from corpusmill.inference.predictor import Predictor
from corpusmill.recipe import load_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.trained_inputs import trained_inputs

ITEMS = ["zqxmail", "7946 0958", "4111 1111", "203.0.113.", "GB82WEST"]
OTHERS = ["+44 20 7946 0958", "4111 1111 1111 1111", "203.0.113.7", "GB82WEST12345698765432"]


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def erased_rows(recipe):
    return json.loads(command("forget", recipe, "--dry-run", "--json"))["rows"]


def tickets(count):
    """Every row has items in its text, its id and its group. Some labels are wrong."""
    return [
        (
            f"{text} zqxmail{n}@example.org {OTHERS[n % 4]}" + " long" * 30 * (n % 50 == 0),
            "tool" if n % 7 == 0 else label,
            f"zqxmail.id{n}@example.org",
            f"zqxmail.customer{n // 2}@example.org",
        )
        for n, (text, label) in enumerate(labelled_rows(count))
    ]


def ticket_recipe(folder, rows, **settings):
    write_csv(folder / "rows.csv", rows, ("text", "label", "ticket", "customer"))
    columns = {"text": "text", "label": "label", "id": "ticket"}
    return write_recipe(
        folder,
        task="text-classification",
        data={"tickets": {"train": "rows.csv", "columns": columns}},
        holdout={"group_by": "customer", "valid": 0.2},
        **settings,
    )


def holders(home):
    """The steps whose artifacts have an item, and any other file that has one."""
    found = files_with(home, *ITEMS)
    return {path.split("/")[2] if path.startswith("store/artifacts/") else path for path in found}


def check_commands_show_markers(recipe, folder):
    model = f"{load_recipe(recipe).name}@1"
    rows = [
        (
            f"zebra {'quay ' * (n % 9)}zqxmail{n}@example.org {OTHERS[n % 4]}",
            "fruit",
            f"{n}@zqxmail.eu",
        )
        for n in range(60)
    ]
    log = write_csv(folder / "log.csv", rows, ("text", "label", "ticket"))
    for arguments in (("drift", model, log), ("evaluate", model, log), ("audit", recipe)):
        printed = command(*arguments, "--json")
        assert "[EMAIL]" in printed and not [item for item in ITEMS if item in printed]
    unlabelled = write_csv(folder / "new.csv", [(row[0], "") for row in rows])
    assert "zqxmail" in command("suggest", model, unlabelled, "--rows", 5)


def test_only_the_ingested_copy_has_items(private_home, tmp_path, tiny_bert, in_process):
    rows = tickets(300)
    write_csv(tmp_path / "critical.csv", [("dog zqxmail@example.org", "animal"), rows[7][:2]])
    recipe = ticket_recipe(
        tmp_path,
        rows,
        transforms=[{"filtertoolong": {"src_seq_length": 25}}, "dedupe", "redact"],
        model={"base": tiny_bert},
        tokenizer={"mode": "replace", "type": "word"},  # The export then has each training word.
        train={"steps": 30, "learning_rate": 0.005},
        promote={"must_pass": "critical.csv"},
    )
    with prefect_server():
        command("run", recipe)
        marked = files_with(private_home, "[EMAIL]")
        assert {path.partition("/")[0] for path in marked} >= {"mlflow", "reports", "store"}
        # The must-pass rows are stored only in redacted form, which must not look like an erasure.
        assert erased_rows(recipe) == 0
        check_commands_show_markers(recipe, tmp_path)

        bad = {"text": {"from": "zqxmail@example.org"}, "label": "tool", "customer": 1}
        (tmp_path / "bad.jsonl").write_text(json.dumps(bad))
        with pytest.raises(InputError, match=r"bad.jsonl.*\[EMAIL\]"):
            command("run", recipe, "--set", f"data.more.train={tmp_path}/bad.jsonl")
        _wait_until_recorded()
        assert holders(private_home) == {"ingest", "ingest-file", "ingest-shard"}

        # The source still has a row that is the same once redacted, but this one is gone.
        edited = [(rows[1][0].replace("zqxmail1@", "other@"), *rows[1][1:]), rows[0], *rows[2:]]
        write_csv(tmp_path / "rows.csv", edited, ("text", "label", "ticket", "customer"))
        assert erased_rows(recipe) == 1


@pytest.mark.parametrize("task", ["seq2seq", "causal-lm"])
def test_references_are_redacted_like_targets(task, private_home, tmp_path):
    records = [{"source": row[0], "target": f"ask {row[2]}"} for row in tickets(100)]
    if task == "causal-lm":
        roles = {"source": "user", "target": "assistant"}
        records = [
            {"messages": [{"role": roles[side], "content": text} for side, text in each.items()]}
            for each in records
        ]
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in records))
    data = {"rows": {"train": "rows.jsonl", "transforms": ["redact"]}}
    artifacts = run_until(job_of(write_recipe(tmp_path, task=task, data=data)), "vocab")
    assert files_with(artifacts["transform"].folder / "test", "ask [EMAIL]")
    assert holders(private_home) == {"ingest", "ingest-file", "ingest-shard"}


def inputs_of(data, split):
    return {h for shard in data.shards(split) for h in read_shard(shard.path)["_input"].to_pylist()}


def test_no_row_changes_its_split_and_a_redacted_twin_is_not_trained_on(tmp_path):
    rows = tickets(200)
    twins = [(f"reset it for zqxmail{n}@example.org", "tool", n, n) for n in range(60)]
    recipe = ticket_recipe(tmp_path, rows + twins)
    plain, redacted = (
        PreparedData(run_until(job_of(recipe, *settings), "transform")["transform"])
        for settings in ([], ["transforms=[redact]"])
    )
    for split in ("valid", "test"):
        assert inputs_of(redacted, split) == inputs_of(plain, split) != set()
    assert inputs_of(redacted, "train") < inputs_of(plain, "train")
    assert files_with(plain.artifact.folder / "train", "reset it for")
    assert not files_with(redacted.artifact.folder / "train", "reset it for")


def test_a_model_from_before_redact_is_known_to_have_trained_on_a_row(
    tmp_path, tiny_bert, in_process
):
    rows = [row[:2] for row in tickets(60)]
    write_csv(tmp_path / "train.csv", rows[:50])
    recipe = write_recipe(
        tmp_path,
        task="text-classification",
        data={"tickets": {"train": "train.csv", "test": "test.csv"}},
        holdout=False,
        transforms=["lowercase"],
        model={"base": tiny_bert},
        train={"steps": 1},
    )
    write_csv(tmp_path / "test.csv", rows[50:])
    older = Predictor(run_until(job_of(recipe), "finetune")["finetune"].folder / "model")
    write_csv(tmp_path / "test.csv", [rows[1], (rows[2][0].upper(), rows[2][1]), rows[51]])
    job = job_of(recipe, "transforms=[redact, lowercase]")
    data = PreparedData(run_until(job, "transform")["transform"])
    known = set(trained_inputs(older, data, "test").tolist())
    hashes = read_shard(data.shards("test")[0].path)["_input"].to_pylist()
    assert [each in known for each in hashes] == [True, True, False]


def trained_model(folder, base, task, records):
    (folder / "rows.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in records))
    recipe = write_recipe(
        folder,
        task=task,
        data={"rows": {"train": "rows.jsonl"}},
        holdout=False,
        transforms=["redact"],
        model={"base": base},
        tokenizer={"mode": "extend"},
        train={"steps": 60, "learning_rate": 0.005},
    )
    return load_model(run_until(job_of(recipe), "finetune")["finetune"].folder / "model")


def sentences():
    """Each has an address, and then an animal."""
    for n, (text, _) in enumerate(labelled_rows(60)):
        start = " ".join([*text.split()[: n % 3], ""]).replace("dog", "the")
        yield f"{start}jo{n}@example.org is my dog here", f"jo{n}@example.org"


TEXT = "the maria@example.com is my dog here"


def test_a_tagger_points_into_the_given_text(tmp_path, tiny_bert, in_process):
    def span(text, part, label):
        return {"start": text.index(part), "end": text.index(part) + len(part), "label": label}

    records = [
        {"text": text, "spans": [span(text, address, "WHO"), span(text, "dog", "PET")]}
        for text, address in sentences()
    ]
    model = trained_model(tmp_path, tiny_bert, "token-classification", records)
    [answer] = model.predict([TEXT])
    found = [(e["text"], TEXT[e["char_start"] : e["char_end"]]) for e in answer["prediction"]]
    assert found == [("maria@example.com", "maria@example.com"), ("dog", "dog")]
    assert answer["tokens"][1:4] == ["maria", "@", "example"]


def test_an_answer_points_into_the_given_context(tmp_path, tiny_bert, in_process):
    records = [
        {"question": "old", "context": text, "answers": f"{address} is my"}
        for text, address in sentences()
    ]
    model = trained_model(tmp_path, tiny_bert, "question-answering", records)
    [answer] = model.predict([{"question": "old", "context": TEXT}])
    expected = "maria@example.com is my"
    assert answer["prediction"] == TEXT[answer["start"] : answer["end"]] == expected
