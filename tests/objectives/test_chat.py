"""Each learnt turn has the context that inference gives it, whatever the chat template does."""

import datetime
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from objectives.chat_templates import END, REASONED, TEMPLATES, WORDS, tokenizer_with
from objectives.toys import CHAT_MODEL, from_hub, table
from transformers.utils import chat_template_utils

from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.base import IGNORED


def objective(**answering):
    return CausalLM({"merge": "concat", "block": 1024, "answering": answering})


def chat(*texts, system=None):
    roles = ("user", "assistant")
    turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


class Parrot:
    """A model that says what it is told to, and records its prompts."""

    device = "cpu"
    generation_config = transformers.GenerationConfig()

    def __init__(self, ids):
        self.ids, self.prompts = ids, []

    def generate(self, input_ids, max_new_tokens, **_):
        self.prompts += input_ids.tolist()
        return torch.cat([input_ids, torch.tensor([self.ids[:max_new_tokens]])], 1)


def asked(tokenizer, messages, says, max_length=500, **answering):
    model = Parrot(says)
    rows = table({"messages": messages})
    [answer] = objective(**answering).predict(
        ModelBundle(TorchRuntime(model), tokenizer, None, max_length), rows
    )
    return SimpleNamespace(prompt=model.prompts[-1], answer=answer)


def learnt_turns(tokenizer, row, max_length=500):
    """For each stretch of learnt tokens, the ids before it and its own."""
    turns = []
    for example in objective().encode(table(row), tokenizer, None, max_length):
        ids, labels = example["input_ids"].tolist(), example["labels"]
        edges = np.flatnonzero(np.diff(labels != IGNORED, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            assert ids[start + 1 : stop] == labels[start : stop - 1].tolist()
            turns.append((ids[: start + 1], labels[start:stop].tolist()))
    return turns


def learnt(tokenizer, row, max_length=500):
    return [tokenizer.decode(ids) for _, ids in learnt_turns(tokenizer, row, max_length)]


def random_chat(draw):
    def text():
        return draw.choice(["", "", " ", "\n"]) + " ".join(draw.sample(WORDS, draw.randint(1, 3)))

    texts = []
    for _ in range(draw.randint(1, 4)):
        texts += [text(), draw.choice(["", f"<think>\n{text().strip()}\n</think>\n\n"]) + text()]
    return chat(*texts, system=draw.choice([None, text()]))


def assert_training_agrees_with_inference(tokenizer):
    draw = random.Random(0)
    for _ in range(25):
        messages = random_chat(draw)["messages"]
        responses = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        turns = learnt_turns(tokenizer, {"messages": messages})
        assert len(turns) == len(responses)
        for turn, (context, response) in zip(responses, turns, strict=True):
            predicted = asked(tokenizer, messages[:turn], response)
            assert context == predicted.prompt
            assert predicted.answer == {"prediction": messages[turn]["content"].strip()}


@pytest.mark.parametrize("pieces", ["bytes", "metaspace"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_turn_is_learnt_after_the_prompt_of_inference_and_is_what_predict_returns(
    template, pieces
):
    assert_training_agrees_with_inference(tokenizer_with(template, pieces))


def test_the_same_holds_for_a_real_chat_model():
    tokenizer = transformers.AutoTokenizer.from_pretrained(from_hub(CHAT_MODEL))
    assert_training_agrees_with_inference(tokenizer)


def test_a_system_message_that_moves_stands_before_every_learnt_turn():
    tokenizer, row = tokenizer_with("moves system"), chat("dog", "cat", "saw", "old", system="here")
    assert [tuple(map(tokenizer.decode, turn)) for turn in learnt_turns(tokenizer, row)] == [
        ("<|turn|>here\n\ndog<|turn|>", "cat<|end|>"),
        ("<|turn|>dog<|turn|>cat<|end|><|turn|>here\n\nsaw<|turn|>", "old<|end|>"),
    ]


@pytest.mark.parametrize(
    ("template", "response", "written"),
    [
        ("opens reasoning", REASONED, "old dog\n</think>\n\nbig cat"),
        ("opens reasoning", "old dog</think>big cat", "old dog</think>big cat"),
        ("opens reasoning", "big cat", "\n</think>\n\nbig cat"),
        ("empty tags", REASONED, REASONED),
        ("empty tags", "big cat", "big cat"),
        ("dated", " big cat\n", "big cat"),
        ("wraps answers", "big cat", "[final]big cat[done]"),
    ],
)
def test_reasoning_is_learnt_in_every_turn(template, response, written):
    row = chat("dog", response, "saw", response)
    assert learnt(tokenizer_with(template), row) == [written + END] * 2


@pytest.mark.parametrize(
    ("template", "response", "examples"),
    [("ordinary", REASONED, 1), ("empty tags", "cat", 1), ("empty tags", REASONED, 3)],
)
def test_turns_share_an_example_where_their_ids_allow(template, response, examples):
    rows = table(chat(*["dog", response] * 3))
    assert len(objective().encode(rows, tokenizer_with(template), None, 500)) == examples


def test_the_second_of_two_responses_in_a_row_follows_the_first():
    tokenizer, row = tokenizer_with("ordinary"), chat("dog", "cat")
    row["messages"].append({"role": "assistant", "content": "plum"})
    _, (context, response) = learnt_turns(tokenizer, row)
    assert "cat" in tokenizer.decode(context)
    assert context == asked(tokenizer, row["messages"], response).prompt


def model_for(tokenizer):
    torch.manual_seed(0)
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=len(tokenizer), **shape)
    return transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)


@pytest.mark.parametrize("response", ["big cat", "<think>\n\n</think>\n\nbig cat"])
@pytest.mark.parametrize("template", ["empty tags", "opens reasoning", "wraps answers"])
def test_scaffolding_is_not_scored(template, response):
    tokenizer, rows = tokenizer_with(template), table(chat("dog", response))
    [answer] = objective().evaluate(
        ModelBundle(TorchRuntime(model_for(tokenizer)), tokenizer, None, 500), rows
    )
    assert answer["tokens"] == len(tokenizer.tokenize("big cat" + END))
    assert tokenizer.decode(answer["target_ids"]) == "big cat" + END
    assert objective().cases(rows) == [(0, ["big cat"])]


def test_empty_tags_are_not_returned():
    tokenizer = tokenizer_with("empty tags")
    says = tokenizer.encode("<think>\n\n</think>\n\nbig cat" + END)
    assert asked(tokenizer, chat("dog")["messages"], says).answer == {"prediction": "big cat"}


def set_day(monkeypatch, day):
    today = datetime.datetime(2031, 3, day)
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: today))


def test_the_date_is_the_same_on_any_day(monkeypatch):
    tokenizer, row, seen = tokenizer_with("dated"), chat("dog", "cat"), []
    for day in (1, 2):
        set_day(monkeypatch, day)
        [(context, response)] = learnt_turns(tokenizer, row)
        seen += [context, asked(tokenizer, row["messages"], response).prompt]
    assert {tokenizer.decode(ids).partition("\n")[0] for ids in seen} == {"Today: 26 Jul 2024"}


def test_a_response_is_learnt_whole_after_its_whole_prompt_or_not_at_all():
    tokenizer = tokenizer_with("ordinary")
    row = chat("dog", "big old cat", "saw", "plum", "here", "old big dog", system="here")
    everything = learnt_turns(tokenizer, row)
    for limit in range(4, sum(map(len, everything[-1])) + 1):
        turns = learnt_turns(tokenizer, row, limit)
        assert turns == [turn for turn in everything if sum(map(len, turn)) <= limit]
        for number, (context, response) in enumerate(turns):
            predicted = asked(tokenizer, row["messages"][: 2 * number + 2], response, limit)
            assert predicted.prompt == context and "truncated" not in predicted.answer


def test_a_conversation_that_does_not_fit_is_scored_whole_and_flagged():
    tokenizer = tokenizer_with("ordinary")
    rows, model = table(chat("dog", "cat"), chat(*["dog", "big cat"] * 9)), model_for(tokenizer)
    whole, cut = (
        objective().evaluate(ModelBundle(TorchRuntime(model), tokenizer, None, limit), rows)
        for limit in (500, 24)
    )
    assert [row["tokens"] for row in cut] == [row["tokens"] for row in whole]
    assert [row.get("truncated") for row in whole + cut] == [None, None, None, True]


def test_an_answer_that_stops_at_the_token_limit_is_flagged():
    tokenizer, messages = tokenizer_with("ordinary"), chat("dog")["messages"]
    says = tokenizer.encode("big old cat" + END)
    answers = [asked(tokenizer, messages, says, max_new_tokens=n).answer for n in (2, 3, 4)]
    assert answers == [
        {"prediction": "big old", "truncated": True},
        {"prediction": "big old cat", "truncated": True},
        {"prediction": "big old cat"},
    ]


def test_a_prompt_that_leaves_its_answer_no_room_is_cut_and_flagged():
    tokenizer, messages = tokenizer_with("ordinary"), chat("big dog " * 10)["messages"]
    says = tokenizer.encode("big old cat" + END)
    whole = asked(tokenizer, messages, says).prompt
    for limit in (len(whole) - 5, len(whole) + 2):
        predicted = asked(tokenizer, messages, says, limit)
        assert predicted.answer == {"prediction": "big old cat", "truncated": True}
        assert predicted.prompt == whole[-(limit - limit // 4) :]
