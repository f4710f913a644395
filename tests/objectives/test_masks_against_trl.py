"""The tokens that are learnt, beside those that TRL's trainer learns from the same rows."""

import gzip
import json
from importlib.resources import files

import pytest
import transformers
from objectives.toys import CHAT_MODEL, from_hub

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.base import IGNORED
from corpusmill.recipe import parse_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.tokenizer.tool_template import ToolTemplate

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")

OBJECTIVE = CausalLM({"merge": "concat", "block": 1024})
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


@pytest.fixture
def glaive(shared_data):
    """Some conversations, in the layout that TRL takes."""

    def message(turn):
        if turn["from"] != "function_call":
            return {"role": ROLES[turn["from"]], "content": turn["value"].strip()}
        call = {"type": "function", "function": json.loads(turn["value"])}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    with gzip.open(shared_data / "glaive-toolcall/glaive_toolcall_en_demo.json.gz") as file:
        rows = json.load(file)[:16]
    return [{"messages": list(map(message, r["conversations"])), "tools": r["tools"]} for r in rows]


def our_sequences(rows, tokenizer, folder, **options):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"rows": {"train": str(folder / "rows.jsonl"), **options}}
    recipe = parse_recipe({"name": "a", "task": "causal-lm", "data": data, "holdout": False})
    [shard] = PreparedData(run_until(resolve_job(recipe), "transform")["transform"]).shards("train")
    examples = OBJECTIVE.encode(read_shard(shard.path), tokenizer, None, 8192)
    return [sequence[1:] for each in examples for sequence in OBJECTIVE.shown_sequences(each)]


def their_sequences(rows, tokenizer, folder, **settings):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape)
    trainer = trl.SFTTrainer(
        transformers.LlamaForCausalLM(config),
        trl.SFTConfig(folder, use_cpu=True, bf16=False, max_length=None, report_to=[], **settings),
        train_dataset=datasets.Dataset.from_list(rows, on_mixed_types="use_json"),
        processing_class=tokenizer,
    )
    for row in trainer.train_dataset:
        batch = trainer.data_collator([row])
        ids, learnt = batch["input_ids"][0].tolist(), (batch["labels"][0] != IGNORED).tolist()
        # TRL also learns the line break after an end token, which a model never gets to write.
        after_end = [False, *(token == tokenizer.eos_token_id for token in ids[:-1])]
        learnt = [
            flag and not unreachable for flag, unreachable in zip(learnt, after_end, strict=True)
        ]
        yield ids[:-1], learnt[:-1]


@pytest.fixture
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(from_hub(CHAT_MODEL))


def test_every_assistant_turn_under_a_template_that_has_tools(glaive, tokenizer, tmp_path):
    tokenizer.chat_template = (files("trl") / "chat_templates/qwen2_5.jinja").read_text()
    for row in glaive:
        tools = [{"type": "function", "function": each} for each in json.loads(row["tools"])]
        row["tools"] = json.dumps(tools)
    theirs = list(their_sequences(glaive, tokenizer, tmp_path, assistant_only_loss=True))
    assert our_sequences(glaive, tokenizer, tmp_path) == theirs


def test_a_completion_under_the_template_that_we_supply(glaive, tokenizer, tmp_path):
    rows = [
        {"prompt": row["messages"][:n], "completion": [turn], "tools": row["tools"]}
        for row in glaive
        for n, turn in enumerate(row["messages"])
        if "tool_calls" in turn
    ]
    ours = our_sequences(
        rows, tokenizer, tmp_path, columns={"source": "prompt", "target": "completion"}
    )
    ToolTemplate(tokenizer).store()
    assert len(ours) > 5 and ours == list(their_sequences(rows, tokenizer, tmp_path))
