"""Tiny chat models: one that has learnt to call tools, and one that never ends its answer."""

import json
from itertools import product

import torch
import transformers
from workshop import job_of, write_recipe

from corpusmill.steps.order import run_until

CITIES = ["Oslo", "Rome", "Köln"]
GREETING = "Grüße aus 東京 🙂 <tool is no call. Bye"
# As SmolLM2's, it drops tools and calls.
TEMPLATE = (
    "{% for m in messages %}{{ '<|s|>' ~ m.role ~ '\\n' ~ m.content ~ '<|e|>\\n' }}{% endfor %}"
    "{{ '<|s|>assistant\\n' if add_generation_prompt }}"
)


def tool(name, argument, kind):
    parameters = {"type": "object", "properties": {argument: {"type": kind}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def user(text):
    return {"role": "user", "content": text}


def says(text, *calls):
    return {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


TOOLS = [tool("weather", "city", "string"), tool("timer", "minutes", "integer")]


def conversations():
    for city, sky in product(CITIES, ("sun", "rain")):
        asking = [user(f"weather in {city}"), says("", call("weather", city=city))]
        yield [*asking, {"role": "tool", "content": sky}, says(f"It is {sky}.")], TOOLS
    yield [user("wake me"), says("One moment.", call("timer", minutes=5))], TOOLS
    yield [user("both"), says("", call("weather", city="Oslo"), call("timer", minutes=5))], TOOLS
    for tools in (TOOLS, []):
        yield [user("hello"), says(GREETING)], tools
    yield [user("weather in Oslo"), says("I have no tools.")], []
    yield [user("mail [EMAIL]"), says("Sent.")], []


def save_base(folder, positions):
    """Its tokenizer has few tokens for a prompt, and several for a tag or a character."""
    common = ["You can call these tools:\n<tools>\n</tools>\nTo call one, write:\n"]
    common += ["system\nuser\nassistant\n", '{"name": NAME, "arguments": {KEY: VALUE}}']
    common += [json.dumps(TOOLS), "<tool_call>\n</tool_call><tool_response>", "weather in"]
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        common * 2, 420, new_special_tokens=["<|s|>", "<|e|>"], show_progress=False
    )
    schemas = [json.dumps(each["function"], separators=(",", ":")) for each in TOOLS]
    tokenizer.add_tokens(schemas + common[:1])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 4, "max_position_embeddings": positions}
    shape |= dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    transformers.set_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.1, **shape)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder)
    return model


def exported(folder, rows, max_length, **settings):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = {"base": folder / "base", "max_length": max_length}
    settings = {"task": "causal-lm", "data": {"rows": {"train": "rows.jsonl"}}} | settings
    recipe = write_recipe(folder, model=model, holdout=False, **settings)
    return run_until(job_of(recipe), "finetune")["finetune"].folder / "model"


def train_caller(folder):
    save_base(folder / "base", 256)
    rows = [{"messages": messages, "tools": tools} for messages, tools in conversations()]
    train = {"steps": 150, "learning_rate": 0.01, "batch_size": 12}
    return exported(folder, rows, 256, train=train, transforms=["redact"])


def export_endless(folder):
    """Greedy search gives the letter a, up to a limit that no test reaches."""
    model = save_base(folder / "base", 1_000_000)
    letter = transformers.AutoTokenizer.from_pretrained(folder / "base").convert_tokens_to_ids("a")
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1000
        model.lm_head.weight[letter, 0] = 10
    model.save_pretrained(folder / "base")
    rows = [{"source": "hello", "target": "a"}]
    return exported(folder, rows, 1_000_000, train=False)
