"""Every layout of a pair gives the same row, and `init` finds it."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from preference.toy_pairs import assistant, pairs, recipe_for, user, write_rows
from workshop import job_of, write_csv

from corpusmill import InputError, load_recipe
from corpusmill.starter import Wishes, starter_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview

SYSTEM = {"role": "system", "content": "Be brief."}
ASKED, GOOD, BAD = user("Sky colour?"), assistant("It is blue."), assistant("It is red.")
ANSWERS = {"chosen": "It is blue.", "rejected": "It is red."}
PLAIN = {"prompt": "Sky colour?", **ANSWERS}
EXPLICIT = {"prompt": [SYSTEM, ASKED], "chosen": [GOOD], "rejected": [BAD]}
IMPLICIT = {"chosen": [SYSTEM, ASKED, GOOD], "rejected": [SYSTEM, ASKED, BAD]}
LAYOUTS = {
    "plain": PLAIN | {"system": "Be brief."},
    "explicit": EXPLICIT,
    "implicit": IMPLICIT,
    "UltraFeedback": IMPLICIT | {"prompt": "Sky colour?", "messages": IMPLICIT["chosen"]},
    "axolotl": {"messages": [SYSTEM, ASKED], "chosen": GOOD, "rejected": BAD},
    "Orca": {"system": "Be brief.", "question": "Sky colour?", **ANSWERS},
    "LLaMA-Factory": {
        "conversations": [{"from": "human", "value": "Sky colour?"}],
        "chosen": {"from": "gpt", "value": "It is blue."},
        "rejected": {"from": "gpt", "value": "It is red."},
        "system": "Be brief.",
    },
}
TOOLS = [{"type": "function", "function": {"name": "mail", "parameters": {"type": "object"}}}]


def calling(name, **arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def started(folder, data, **wishes):
    path = folder / "recipe.yaml"
    path.write_text(starter_recipe(data, folder, Wishes(**wishes)).text)
    return list(preview(load_recipe(path, ["holdout=false"]), "train"))


def read(folder, *rows, **settings):
    recipe = recipe_for(folder, rows, holdout=False, **settings)
    return list(preview(load_recipe(recipe), "train"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_init_reads_each_layout_alike(tmp_path, layout, extension):
    row, path = LAYOUTS[layout], tmp_path / f"pairs.{extension}"
    if extension == "csv":
        cells = [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()]
        write_csv(path, [cells], list(row))
    elif extension == "parquet":
        pq.write_table(pa.Table.from_pylist([row]), path)
    else:
        write_rows(path, [row])
    assert started(tmp_path, path) == [EXPLICIT]


def test_llamafactorys_demo_goes_from_init_to_a_right_preview(tmp_path, shared_data):
    folder = shared_data / "llamafactory-preference"
    speakers = {"human": "user", "gpt": "assistant", "system": "system"}

    def turns(*given):
        return [{"role": speakers[turn["from"]], "content": turn["value"]} for turn in given]

    expected = [
        {"prompt": turns(*row["conversations"])}
        | {role: turns(row[role]) for role in ("chosen", "rejected")}
        for row in json.loads(gzip.decompress((folder / "dpo_en_demo.json.gz").read_bytes()))
        if row["chosen"]["value"].strip() != row["rejected"]["value"].strip()
    ]
    assert started(tmp_path, folder / "dpo_en_demo.json.gz") == expected
    with pytest.raises(InputError, match="as for KTO"):
        started(tmp_path, folder / "kto_en_demo.json.gz")


def test_init_learns_pairs_as_no_other_task_unasked(tmp_path):
    with pytest.raises(InputError, match="--task preference"):
        started(tmp_path, write_rows(tmp_path / "a.jsonl", [PLAIN]), task="causal-lm")


def test_pairs_that_teach_nothing_are_skipped_and_counted(tmp_path):
    rows = [PLAIN, PLAIN | {"rejected": " It is blue.\n"}, PLAIN | {"chosen": [assistant(" ")]}]
    ingested = run_until(job_of(recipe_for(tmp_path, rows)), "ingest")["ingest rows"]
    [file] = ingested.read_json("report.json")["train"]
    assert file["rows"] == 1
    assert file["skipped"] == {"equal chosen and rejected": 1, "empty chosen": 1}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (IMPLICIT | {"chosen": [user("Other"), GOOD]}, "differ before their last turns"),
        (IMPLICIT | {"prompt": "Grass colour?"}, "the prompt's column has another"),
        (EXPLICIT | {"rejected": [ASKED]}, "'rejected' ends with a turn by 'user'"),
        (EXPLICIT | {"prompt": [ASKED, GOOD]}, "the prompt ends with the assistant's turn"),
        (PLAIN | {"rejected": ["a", "b"]}, "'rejected' holds .* takes one text"),
        (PLAIN | {"chosen": [{"text": "a"}]}, "'chosen' holds .* needs a `role`"),
        (EXPLICIT | {"tools": TOOLS, "chosen": [calling("fax")]}, "'chosen' calls 'fax'"),
    ],
)
def test_a_bad_pair_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"rows.jsonl, line 2: .*{message}"):
        read(tmp_path, PLAIN, row)


def test_files_without_pairs_or_prompts_are_refused(tmp_path):
    with pytest.raises(InputError, match="as for KTO"):
        read(tmp_path, {"prompt": "Sky colour?", "completion": "Red.", "label": False})
    with pytest.raises(InputError, match="there is no prompt"):
        read(tmp_path, {"chosen": "Blue.", "rejected": "Red."})


def test_a_number_that_only_its_argument_gives_away_is_redacted_in_the_whole_pair(tmp_path):
    row = {"prompt": "Try 555 0142 now", "rejected": "No, 555 0142 is busy."}
    row["chosen"] = [calling("dial", phone="555 0142")]
    [shown] = read(tmp_path, row, transforms=["redact"])
    assert "0142" not in json.dumps(shown) and json.dumps(shown).count("[PHONE]") == 3


def test_answers_may_be_calls_and_are_redacted(tmp_path):
    row = {"prompt": "Write to ann@example.com", "tools": TOOLS}
    row |= {"chosen": [calling("mail", to="ann@example.com")], "rejected": [calling("fax")]}
    other = PLAIN | {"rejected": "Ask bob@example.com"}
    first, second = read(tmp_path, row, other, transforms=["redact"])
    assert "example.com" not in json.dumps([first, second])
    assert (first["tools"], first["rejected"]) == (TOOLS, [calling("fax")])
    assert first["chosen"][0]["tool_calls"][0]["function"]["arguments"].keys() == {"to"}


@pytest.mark.parametrize("dedupe", ["dedupe", {"dedupe": {"near": 0.5}}])
def test_dedupe_keeps_another_pair_of_the_same_prompt(tmp_path, dedupe):
    rows = [PLAIN, PLAIN | {"rejected": "It is red!"}, PLAIN]
    assert len(read(tmp_path, *rows, transforms=[dedupe])) == 2


def test_the_pairs_of_one_prompt_stay_in_one_split(tmp_path):
    rows = [row | {"rejected": f"saw {n}"} for n in range(3) for row in pairs(60)]
    recipe = load_recipe(recipe_for(tmp_path, rows))
    splits = [[str(row["prompt"]) for row in preview(recipe, s)] for s in ("train", "test")]
    assert all(prompts and len(prompts) == 3 * len(set(prompts)) for prompts in splits)
    assert set(splits[0]).isdisjoint(splits[1])
