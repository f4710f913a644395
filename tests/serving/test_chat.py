"""`/v1/chat/completions`, through the `openai` client and a real server."""

import json
import socket
from contextlib import contextmanager
from functools import partial

import openai
import pytest
from serving.chat_models import GREETING, TOOLS, call, says, user
from serving.lab import edited_copy, serving, until

from corpusmill.store import Artifact, Store
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.registry import ModelRegistry

CHAT = "/v1/chat/completions"
HELLO, OSLO = [user("hello")], [user("weather in Oslo")]
FOR_EVER = {"messages": HELLO, "max_tokens": 900_000}
FAILING = """
from corpusmill.transforms.base import Transform


class Fail(Transform):
    def apply(self, rows, context):
        return rows

    def undo(self, texts, markers):
        if texts[0].endswith("Bye") and Fail.is_warm:
            raise KeyError(texts)
        Fail.is_warm = True
        return texts


Fail.is_warm = False
"""


@contextmanager
def chatting(model, api_key="any", **limits):
    with serving(model, **limits) as client:
        url = str(client.base_url.join("/v1"))
        client.openai = openai.OpenAI(
            base_url=url, api_key=api_key, max_retries=0, http_client=client
        )
        yield client


@pytest.fixture(scope="module")
def server(caller):
    with chatting(caller) as client:
        yield client


def create(server, messages, **options):
    return server.openai.chat.completions.create(model="any", messages=messages, **options)


def calls_of(calls):
    return [call(c.function.name, **json.loads(c.function.arguments)) for c in calls or ()]


def ask(server, messages, **options):
    """The text, the calls and the reason, after a check that a stream has the same."""
    whole = create(server, messages, **options)
    *chunks, last = create(
        server, messages, stream=True, stream_options={"include_usage": True}, **options
    )
    [choice], deltas = whole.choices, [chunk.choices[0].delta for chunk in chunks]
    answer = choice.message.content or "", calls_of(choice.message.tool_calls), choice.finish_reason
    assert answer == (
        "".join(delta.content or "" for delta in deltas),
        [each for delta in deltas for each in calls_of(delta.tool_calls)],
        chunks[-1].choices[0].finish_reason,
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    return answer


def pieces(server, messages, **options):
    chunks = create(server, messages, stream=True, **options)
    return [text for chunk in chunks if (text := chunk.choices[0].delta.content)]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_call_its_result_and_the_answer(server, is_streamed):
    def answer(messages):
        if not is_streamed:
            return create(server, messages, tools=TOOLS).choices[0]
        with server.openai.chat.completions.stream(model="m", messages=messages, tools=TOOLS) as s:
            return s.get_final_completion().choices[0]

    asked = [user([{"type": "text", "text": "weather in "}, {"type": "text", "text": "Köln"}])]
    first = answer(asked)
    [made] = first.message.tool_calls
    assert (first.finish_reason, first.message.content or None) == ("tool_calls", None)
    assert (made.function.name, made.function.arguments) == ("weather", '{"city": "Köln"}')
    for sky in ("sun", "rain"):
        result = {"role": "tool", "tool_call_id": made.id, "content": sky}
        for turn in (first.message, first.message.model_dump()):
            second = answer([*asked, turn, result])
            assert (second.message.content, second.finish_reason) == (f"It is {sky}.", "stop")


def test_answers_are_those_of_predict_with_the_models_transforms(server):
    oslo, timer = call("weather", city="Oslo"), call("timer", minutes=5)
    for text, tools, expected in [
        ("hello", TOOLS, (GREETING, [], "stop")),
        ("weather in Oslo", TOOLS, ("", [oslo], "tool_calls")),
        ("weather in Oslo", [], ("I have no tools.", [], "stop")),
        ("wake me", TOOLS, ("One moment.", [timer], "tool_calls")),
        ("both", TOOLS, ("", [oslo, timer], "tool_calls")),
        ("mail ann@example.com", [], ("Sent.", [], "stop")),
    ]:
        assert ask(server, [user(text)], tools=tools or openai.omit) == expected
        [answer] = server.predict({"messages": [user(text)], "tools": tools}).json()["predictions"]
        assert (answer["prediction"], answer["tool_calls"]) == expected[:2]
    redacted, raw = (create(server, [user(f"mail {to}")]) for to in ("[EMAIL]", "ann@example.com"))
    assert redacted.usage == raw.usage


def test_text_comes_in_pieces_and_ends_at_a_stop_or_the_limit(server):
    assert len(pieces(server, HELLO, tools=TOOLS)) > 10
    for stop, expected in [
        ("京", "Grüße aus 東"),
        (["no call", " <tool"], "Grüße aus 東京 🙂"),
        (["aus Rom", "Bye!"], GREETING),
    ]:
        assert ask(server, HELLO, stop=stop) == (expected, [], "stop")
    assert ask(server, [user("wake me")], tools=TOOLS, stop=".") == ("One moment", [], "stop")
    assert ask(server, OSLO, tools=TOOLS, stop="Oslo")[2] == "tool_calls"

    whole = create(server, HELLO).usage
    assert create(server, HELLO, stop="aus").usage.completion_tokens < whole.completion_tokens / 2
    assert ask(server, HELLO, max_tokens=whole.completion_tokens)[2] == "stop"
    assert ask(server, HELLO, max_completion_tokens=3) == ("Gr\ufffd", [], "length")
    cut = create(server, OSLO, tools=TOOLS, max_tokens=9)
    assert (cut.usage.completion_tokens, cut.choices[0].finish_reason) == (9, "length")
    assert cut.choices[0].malformed_call and not cut.choices[0].message.tool_calls
    assert ask(server, OSLO, tools=TOOLS, max_tokens=9)[0].startswith("<tool_call>")


def test_a_seed_repeats_a_sample_and_streams_add_up_whatever_the_bytes(server):
    def sample(seed, **options):
        settings = {"temperature": 2, "max_tokens": 20, "stop": ["e", "t "], "tools": TOOLS}
        return ask(server, [user("?")], seed=seed, **settings | options)[0]

    assert len({sample(seed) for seed in range(8)}) > 4
    for narrow in ({"temperature": 1e-300}, {"top_p": 0}, {"temperature": 0, "top_p": 0.9}):
        assert sample(1, **narrow) == sample(2, temperature=0)
    unseeded = (create(server, [user("?")], temperature=2, max_tokens=20) for _ in range(4))
    assert len({each.choices[0].message.content for each in unseeded}) > 1


def test_tool_choice_and_parallel_calls(server):
    oslo = call("weather", city="Oslo")
    assert ask(server, OSLO, tools=TOOLS, tool_choice="none") == ("I have no tools.", [], "stop")
    text, calls, _ = ask(server, [user("wake me")], tools=TOOLS, tool_choice="required")
    assert text == "" and calls
    timer = {"type": "function", "function": {"name": "timer"}}
    _, calls, reason = ask(server, [user("both")], tools=TOOLS, tool_choice=timer)
    assert ([each["function"]["name"] for each in calls], reason) == (["timer"], "tool_calls")
    one = ask(server, [user("both")], tools=TOOLS, parallel_tool_calls=False)
    assert one == ("", [oslo], "tool_calls")


def test_an_instruction_model_gets_its_prefix(caller, tmp_path):
    with edited_copy(caller, tmp_path / "prefixed") as config:
        prefix = {"format": 1, "name": "prefix", "options": {"src_prefix": "weather in"}}
        config["inputs"], config["corpora"]["rows"]["transforms"] = ["source"], [prefix]
    with chatting(tmp_path / "prefixed") as client:
        assert ask(client, [user("Oslo")])[0] == "I have no tools."
        tokens = create(client, [user("Oslo")]).usage.prompt_tokens
    with chatting(caller) as client:
        assert tokens == create(client, [user("weather in Oslo")]).usage.prompt_tokens


def test_beams_and_undone_transforms_give_the_answer_of_predict_at_once(caller, tmp_path):
    with edited_copy(caller, tmp_path / "beams") as config:
        config["facts"]["answering"] = {"beams": 3, "max_new_tokens": 40}
    with edited_copy(caller, tmp_path / "suffix") as config:
        suffix = {"format": 1, "name": "suffix", "options": {"tgt_suffix": "Bye"}}
        config["corpora"]["rows"]["transforms"] = [suffix]
    for name, messages in (("beams", [user("xyz?")]), ("suffix", HELLO)):
        with chatting(tmp_path / name) as client:
            [answer] = client.predict({"messages": messages, "tools": []}).json()["predictions"]
            assert pieces(client, messages) == [answer["prediction"]]
            assert ask(client, OSLO, tools=TOOLS, tool_choice="required")[2] == "tool_calls"
    assert answer["prediction"] == GREETING.removesuffix(" Bye")


@pytest.mark.parametrize(
    ("request_", "param"),
    [
        ({"n": 2}, "n"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"functions": []}, "functions"),
        ({"top_k": 5}, "top_k"),
        ({"temperature": float("nan")}, "temperature"),
        ({"stop": [""]}, "stop"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": call("other")}, "tool_choice"),
        ({"tools": [{"type": "custom"}]}, "tools.0.type"),
        (
            {"tools": [{"type": "function", "function": {"name": "a", "strict": True}}]},
            "tools.0.function.strict",
        ),
        ({"messages": []}, "messages"),
        ({"messages": [*HELLO, says("Hi")]}, "messages"),
        ({"messages": [user("\ud83d")]}, "messages"),
        ({"messages": [user(None)]}, "messages.0.content"),
        ({"messages": [user([{"type": "image_url"}])]}, "messages.0.content.0"),
        ({"messages": [{**user("a"), "name": "Ann"}]}, "messages.0.name"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(server, request_, param):
    response = server.post(CHAT, content=json.dumps({"messages": HELLO} | request_))
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_values_that_ask_for_nothing_are_accepted(server):
    usual = {"n": 1, "presence_penalty": 0.0, "top_p": 1, "seed": 3, "stop": None, "audio": None}
    assert ask(server, HELLO, **usual)[0] == GREETING


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_does_not_fit_is_refused(server, stream):
    with pytest.raises(openai.BadRequestError, match="has 256 for them") as refusal:
        create(server, [user("x " * 200)], stream=stream)
    assert refusal.value.code == "context_length_exceeded"


def test_names_the_token_and_other_kinds_of_model(server, endless, classifier, monkeypatch):
    [listed] = server.openai.models.list()
    assert create(server, HELLO).model == listed.id
    with pytest.raises(openai.NotFoundError, match=listed.id):
        server.openai.chat.completions.create(model="other@3", messages=HELLO)
    document = server.get("/openapi.json").json()
    example = document["paths"][CHAT]["post"]["requestBody"]["content"]["application/json"]
    assert server.post(CHAT, json=example["example"]).status_code == 200
    with chatting(classifier) as client, pytest.raises(openai.NotFoundError, match="no chat model"):
        create(client, HELLO)
    monkeypatch.setenv("CORPUSMILL_SERVE_TOKEN", "a-token-of-16-or-more")
    with chatting(endless) as client:
        for request in (client.openai.models.list, lambda: create(client, HELLO)):
            with pytest.raises(openai.AuthenticationError) as refusal:
                request()
            assert refusal.value.code == "invalid_api_key"


@contextmanager
def waiting_request(client, body):
    """A request whose answer is never read."""
    content = json.dumps(body)
    head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(content)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall((head + content).encode())
        yield


def test_a_long_answer_blocks_no_probe_and_ends_when_its_client_leaves(endless):
    with chatting(endless, queue=1) as client:
        stream = create(client, **FOR_EVER, stream=True)
        assert [next(stream).choices[0].delta.content for _ in range(3)] == ["", "a", "a"]
        assert client.health()["status"] == "ok"
        with waiting_request(client, FOR_EVER):
            until(lambda: client.metric("queued_inputs"))
            with pytest.raises(openai.RateLimitError):
                create(client, HELLO)
            stream.close()
            until(lambda: not client.metric("queued_inputs"))  # Now the second one runs.
        assert ask(client, HELLO, max_tokens=2) == ("aa", [], "length")
        counts = [client.metric("requests_total", status=str(each)) for each in (499, 429, 200)]
        assert counts == [2, 1, 2]


def test_the_alias_is_followed_while_a_stream_stays_on_its_version(endless, caller):
    registry = ModelRegistry("bot", Store.from_environment())
    run = connect().create_run(experiment_id("bot")).info.run_id
    for export in (endless, caller):
        registry.add(Artifact.of(export.parent), run, "causal-lm", {}, None, None, {})
    connect().set_registered_model_alias("bot", "champion", "1")
    with chatting("bot@champion") as client:
        complete = partial(client.openai.chat.completions.create, model="bot@champion")
        with complete(**FOR_EVER, stream=True) as stream:
            connect().set_registered_model_alias("bot", "champion", "2")
            until(lambda: client.health()["version"] == 2)
            assert [each.id for each in client.openai.models.list()] == ["bot@champion", "bot@2"]
            assert next(stream).model == "bot@1" and not client.metric("batch_seconds_count")
        new, old = complete(messages=HELLO), complete(messages=HELLO, model="bot@1", max_tokens=2)
    assert (new.model, new.choices[0].message.content) == ("bot@2", GREETING)
    assert (old.model, old.choices[0].message.content) == ("bot@1", "aa")


def test_a_failure_after_the_start_is_an_error_that_quotes_no_text(caller, tmp_path):
    plug_in = {"format": 1, "name": "a:Fail", "options": {}, "source": "a.py", "class": "Fail"}
    with edited_copy(caller, tmp_path / "model") as config:
        config["corpora"]["rows"]["transforms"] = [plug_in]
    (tmp_path / "model/corpusmill/a.py").write_text(FAILING)
    with chatting(tmp_path / "model") as client:
        with pytest.raises(openai.APIError, match="failed on this input, with KeyError") as error:
            pieces(client, HELLO)
        assert "Bye" not in str(error.value)
        assert until(lambda: client.metric("requests_total", status="500")) == 1


def test_a_shutdown_lets_a_stream_end(endless):
    with chatting(endless) as client:
        stream = create(client, HELLO, max_tokens=150, stream=True)
        client.web.should_exit = True
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "a" * 150


def test_a_forced_shutdown_ends_a_generation(endless):
    with chatting(endless) as client, waiting_request(client, FOR_EVER | {"stream": True}):
        until(lambda: client.metric("batch_inputs_count"))
        client.web.force_exit = client.web.should_exit = True
        until(lambda: not client.web.server_state.tasks)
