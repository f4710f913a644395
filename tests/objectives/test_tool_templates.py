"""Tools, calls and results reach the model under any chat template, and calls come back."""

import json
import random
import re
from importlib.resources import files

import pytest
import transformers
from objectives.chat_templates import ADAPTED, END, NATIVE, TEMPLATES, WORDS, tokenizer_with
from objectives.toys import CHAT_MODEL, from_hub

from corpusmill.tokenizer.chat import Chat, replies_in
from corpusmill.tokenizer.templates import chat_template, check_arguments, set_chat_template
from corpusmill.tokenizer.tool_calls import CallFormat, Reply, in_openai_layout
from corpusmill.tokenizer.tool_template import ToolTemplate, for_template
from corpusmill.utils.errors import InputError

TOOLS = [in_openai_layout({"name": name, "description": f"about {name}"}) for name in ("f", "g")]
VALUES = [1, 2.5, True, "dog", 'a "b" }', "</tool_call>", "{{ 7 * 7 }}", ["x", {"y": None}]]
HERMES = CallFormat("<tool_call>", "</tool_call>")
CALL = '{"name": "f", "arguments": {"a": 1}}'


def random_conversation(draw):
    def text():
        return " ".join(draw.sample(WORDS, 2))

    messages = []
    for number in range(draw.randint(1, 3)):
        messages.append({"role": "user", "content": text()})
        calls = [
            {"name": draw.choice("fg"), "arguments": {k: draw.choice(VALUES) for k in "ba"[:n]}}
            for n in draw.choices([0, 1, 2], k=draw.randint(0, 2))
        ]
        if calls:
            content = draw.choice(["", text()])
            turn = {"role": "assistant", "content": content, "tool_calls": json.dumps(calls)}
            results = [{"role": "tool", "content": f"result{number}{n}"} for n in range(len(calls))]
            messages += [turn, *results]
        messages.append({"role": "assistant", "content": text()})
    return messages


def assert_nothing_is_lost(tokenizer):
    draw, chat = random.Random(0), Chat(tokenizer)
    for _ in range(15):
        messages = random_conversation(draw)
        turns = chat.turns(messages, TOOLS)
        for (prompt, response), expected in zip(turns, replies_in(messages), strict=True):
            assert "about f" in prompt and "about g" in prompt
            assert "result" not in "".join(response)
            ids = tokenizer.encode("".join(response[:3]), add_special_tokens=False)
            assert chat.reply_in(prompt, ids, with_calls=True) == expected
        for message in messages[:-1]:
            assert message["role"] != "tool" or message["content"] in prompt
            for call in json.loads(message.get("tool_calls", "[]")):
                assert json.dumps(call["arguments"]) in prompt


@pytest.mark.parametrize("template", NATIVE | ADAPTED)
def test_a_prompt_shows_tools_calls_and_results_and_a_learnt_call_parses(template):
    tokenizer = tokenizer_with(template)
    assert ToolTemplate(tokenizer).is_adapted == (template in ADAPTED)
    assert_nothing_is_lost(tokenizer)


def test_the_same_holds_for_a_real_model_whose_template_drops_tools():
    tokenizer = transformers.AutoTokenizer.from_pretrained(from_hub(CHAT_MODEL))
    asking = [{"role": "user", "content": "dog"}]
    assert "about f" not in tokenizer.apply_chat_template(asking, tools=TOOLS, tokenize=False)
    assert_nothing_is_lost(tokenizer)


@pytest.mark.parametrize("template", NATIVE | ADAPTED)
def test_the_stored_template_gives_our_prompts_and_is_not_adapted_twice(template, tmp_path):
    tokenizer, draw = tokenizer_with(template), random.Random(1)
    chat = Chat(tokenizer_with(template))
    ToolTemplate(tokenizer).store()
    tokenizer.save_pretrained(tmp_path)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for tools in (TOOLS, None) * 5:
        messages = random_conversation(draw)[:-1]
        theirs = saved.apply_chat_template(
            for_template(messages), tools=tools, add_generation_prompt=True, tokenize=False
        )
        assert theirs == chat.prompt(messages, tools or ())
    assert ToolTemplate(saved).text == saved.chat_template


def test_our_template_takes_calls_as_openai_clients_write_them():
    tokenizer = tokenizer_with("ordinary")
    ToolTemplate(tokenizer).store()
    call = {"id": "1", **in_openai_layout({"name": "f", "arguments": '{"a": 1}'})}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "dog"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "cat"},
    ]
    text = tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    assert text.startswith("<|turn|>system\nBe brief.\n\nYou can call these tools:\n")
    assert text.endswith(
        f"<|turn|>assistant\n<tool_call>\n{CALL}\n</tool_call>{END}\n"
        f"<|turn|>user\n<tool_response>\ncat\n</tool_response>{END}\n"
    )


def test_a_second_template_for_tools_is_used_and_kept():
    tokenizer = tokenizer_with("ordinary")
    tokenizer.chat_template = {"default": TEMPLATES["ordinary"], "tool_use": NATIVE["list"]}
    assert ToolTemplate(tokenizer).format == CallFormat("[TOOL_CALLS]", "")
    ToolTemplate(tokenizer).store()
    assert tokenizer.chat_template["default"] == TEMPLATES["ordinary"]
    assert_nothing_is_lost(tokenizer)


def test_a_template_that_cannot_show_tools_is_refused():
    tokenizer = tokenizer_with("ordinary")
    tokenizer.chat_template = "{{ messages[-1].content[-9:] }}"
    with pytest.raises(InputError, match="does not show tools"):
        ToolTemplate(tokenizer)


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>",
        '<tool_call>{"name": "f", "arguments": {"a": 1}',
        '<tool_call>{"name": "f"}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {"a": "\\ud800"}}</tool_call>',
        "<tool_call>" + "[" * 100_000,
        f"<tool_call>{CALL}, more</tool_call>",
        f"<tool_call>{CALL}</tool_call><tool_call>f()</tool_call>",
    ],
    ids=lambda text: text[:60],
)
def test_a_call_that_does_not_parse_stays_text(text):
    assert HERMES.parse(text) == Reply(text, [], malformed=True)


def test_json_that_is_no_call_is_an_ordinary_answer():
    for call_format in (HERMES, CallFormat("", "")):
        assert call_format.parse('{"name": "Rex", "age": 3}') == (
            '{"name": "Rex", "age": 3}',
            [],
            False,
        )


def test_a_call_inside_reasoning_is_not_made():
    tokenizer = tokenizer_with("ordinary")
    thought = f"<think>\n<tool_call>{CALL}</tool_call>\n</think>\n\ndog"
    reply = Chat(tokenizer).reply_in("", tokenizer.encode(thought), with_calls=True)
    assert reply == Reply(thought, [])


def test_no_part_of_an_unfinished_call_counts_as_text():
    text = f"a < b <tool_call>{CALL}"
    assert {text[: HERMES.earliest_start(text[:end])] for end in range(6, len(text))} == {"a < b "}
    assert HERMES.earliest_start("a < b") == 5


@pytest.mark.parametrize("value", [False, None, 2, 'é😀 %} {{ 7 * 7 }} "\n\\', [1, {"a": None}]])
def test_template_arguments_become_defaults_and_stay_data(value):
    tokenizer, messages = tokenizer_with("ordinary"), [{"role": "user", "content": "a"}]
    tokenizer.chat_template = "{{ style_name | tojson }}"
    set_chat_template(tokenizer, {"style_name": "of the base export"})
    set_chat_template(tokenizer, {"style_name": value})
    stored = chat_template(tokenizer)
    set_chat_template(tokenizer, {"style_name": value})
    assert tokenizer.chat_template == stored and "base export" not in stored
    assert json.loads(tokenizer.apply_chat_template(messages, tokenize=False)) == value
    assert tokenizer.apply_chat_template(messages, tokenize=False, style_name=5) == "5"


@pytest.mark.parametrize(
    ("name", "message"), [("enable_thinkng", "enable_thinking"), ("tools", "corpusmill sets")]
)
def test_an_argument_that_the_template_would_ignore_is_refused(name, message):
    tokenizer = tokenizer_with("ordinary")
    tokenizer.chat_template += "{{ '<think>' if enable_thinking }}"
    check_arguments(tokenizer, {"enable_thinking": False})
    with pytest.raises(InputError, match=message):
        check_arguments(tokenizer, {name: False})


@pytest.mark.parametrize(
    ("name", "is_adapted"),
    [
        *[(name, False) for name in ("qwen2_5", "qwen3", "mistral_nemo")],
        *[(name, True) for name in ("gemma", "gemma3", "deepseek_r1_distill", "phi4", "llama3")],
    ],
)
def test_the_templates_of_well_known_models(name, is_adapted):
    tokenizer = tokenizer_with("ordinary")
    text = (files(pytest.importorskip("trl")) / f"chat_templates/{name}.jinja").read_text()
    tokenizer.chat_template, tokenizer.bos_token = text, "<|turn|>"
    markers = re.findall(r"<[|｜][^<>\s'\"]+[|｜]>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]", text)
    tokenizer.add_tokens(sorted(set(markers)), special_tokens=True)
    assert ToolTemplate(tokenizer).is_adapted == is_adapted
    assert_nothing_is_lost(tokenizer)
