"""Pairs that a tiny model learns in a second, and the model."""

import json
import random

import pyarrow as pa
import transformers
from objectives.toys import NOUNS
from workshop import FILLERS, TOPICS, write_recipe

from corpusmill.data.chat_rows import CALLING_MESSAGES

# A turn ends with the end token. TRL would also learn any white space after it.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>{% endfor %}"
    "{{ 'assistant:\n' if add_generation_prompt }}"
)
SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16}
SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2}


def save_tiny_llama(folder):
    words = [*FILLERS, *NOUNS, *TOPICS, "user", "assistant", "system"]
    text = [" ".join(words), "\n".join(words)]
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        text * 2, 400, show_progress=False
    )
    tokenizer.chat_template, tokenizer.pad_token = TEMPLATE, tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), attention_dropout=0.5, **SHAPE, **ends
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def pairs(count, seed=0):
    """A chosen answer names animals, and is often the longer one. A rejected one names tools."""
    draw, rows = random.Random(seed), {}
    while len(rows) < count:
        prompt = " ".join([*draw.sample(FILLERS, draw.randint(2, 5)), draw.choice(list(NOUNS))])
        start = draw.sample(FILLERS, draw.randint(0, 2))
        chosen = [*start, *draw.choices(TOPICS["animal"], k=draw.randint(1, 4))]
        rejected = [*start, *draw.choices(TOPICS["tool"], k=draw.randint(1, 2))]
        rows[prompt] = {
            "prompt": prompt,
            "chosen": " ".join(chosen),
            "rejected": " ".join(rejected),
        }
    return list(rows.values())


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def as_chats(rows, *earlier):
    return [
        {"prompt": [*earlier, user(row["prompt"])]}
        | {role: [assistant(row[role])] for role in ("chosen", "rejected")}
        for row in rows
    ]


def table_of(chats):
    roles = {"messages": "prompt", "chosen": "chosen", "rejected": "rejected"}
    return pa.table(
        {
            role: pa.array([row[key] for row in chats], CALLING_MESSAGES)
            for role, key in roles.items()
        }
    )


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def recipe_for(folder, rows, base=None, **settings):
    folder.mkdir(exist_ok=True)
    write_rows(folder / "rows.jsonl", rows)
    defaults = {"name": "pairs", "task": "preference", "data": {"rows": {"train": "rows.jsonl"}}}
    if base:
        defaults |= {"model": {"base": base}, "holdout": {"valid": 0.1, "test": 0.3}}
        defaults["train"] = {"steps": 20, "learning_rate": 0.01, "batch_size": 8}
    return write_recipe(folder, **defaults | settings)
