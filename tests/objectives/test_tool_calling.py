"""Scoring tool calls, and a tiny model that learns to make them."""

import json
import random

import numpy as np
import pytest
import transformers
from in_process import train_here
from objectives import toys
from workshop import FILLERS, TOPICS, job_of

from corpusmill import InputError
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.cli.tables import show_tokens
from corpusmill.config.sections import Promote
from corpusmill.evaluation.gate import Fault, ScoredModel, judge
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.user_file import UserFile
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.causal_lm.call_scores import CALL_METRICS, as_said
from corpusmill.objectives.common.scoring import Case, FloorData
from corpusmill.recipe import load_recipe
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.gate_checks import check_gate
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview_tokens
from corpusmill.tokenizer.tool_calls import Reply, in_openai_layout

OBJECTIVE = CausalLM({"merge": "concat", "block": 1024, "tool_calls": True})
MALFORMED = as_said(Reply("<tool_call>f(", [], malformed=True))


def calls(*pairs):
    return as_said(Reply("", [{"name": name, "arguments": arguments} for name, arguments in pairs]))


def scores(*turns):
    cases = [Case([predicted], [reference], {}) for predicted, reference in turns]
    found = {m: OBJECTIVE.scorer(m, cases)(np.arange(len(cases))) for m in CALL_METRICS}
    return [None if np.isnan(score) else score for score in found.values()]


F, G = ("f", {"a": 1, "b": {"c": "x", "d": [1, 2]}}), ("g", {})


@pytest.mark.parametrize(
    ("predicted", "reference", "expected"),
    [
        (calls(F), calls(F), [1, 1, 1, 1, None]),
        (calls(("f", {"b": {"d": [1, 2], "c": "x"}, "a": 1.0})), calls(F), [1, 1, 1, 1, None]),
        (calls(("g", {"a": None})), calls(G), [1, 1, 1, 1, None]),
        (calls(G, F), calls(F, G), [1, 1, 1, 1, None]),
        (calls(("f", F[1] | {"a": True})), calls(F), [0, 1, 1, 0, None]),
        (calls(("f", F[1] | {"a": "1"})), calls(F), [0, 1, 1, 0, None]),
        (calls(("f", F[1] | {"b": {"c": "x", "d": [2, 1]}})), calls(F), [0, 1, 1, 0, None]),
        (calls(("g", F[1])), calls(F), [0, 1, 0, 0, None]),
        (calls(F, G), calls(F), [0, 1, 0.5, 0.5, None]),
        (calls(F, F), calls(F, G), [0, 1, 0.5, 0.5, None]),
        (MALFORMED, calls(F), [0, 0, 0, 0, None]),
        ("No.", calls(F), [0, 0, 0, 0, None]),
        ("Hello.", "Hi.", [1, None, None, None, 0]),
        (calls(F), "Hi.", [0, None, None, None, 1]),
        (MALFORMED, "Hi.", [0, None, None, None, 1]),
    ],
)
def test_the_metrics_of_one_turn(predicted, reference, expected):
    assert scores((predicted, reference)) == expected


def test_each_metric_counts_only_the_turns_that_it_is_about():
    turns = [(calls(F), calls(F)), (calls(G), calls(F)), ("a", "b"), ("a", "b"), (calls(G), "b")]
    assert scores(*turns) == [3 / 5, 1, 1 / 2, 1 / 2, 1 / 3]


def test_calls_decide_only_where_one_is_due():
    assert OBJECTIVE.deciding_metric([Case([""], [calls(F)], {})]) == "call_accuracy"
    assert OBJECTIVE.deciding_metric([Case([""], ["Hi."], {})]) == "bits_per_byte"


@pytest.mark.parametrize("said", ["Plain text.", ["A chat's answer."]])
def test_better_calls_do_not_hide_a_loss_on_a_corpus_without_any(said):
    def results(call, loss):
        rows = [("tools", [call], [calls(F)], 5)] * 20 + [("talk", said, said, loss)] * 20
        return [
            Result(corpus, n, f"{n:016x}", {}, made, due, {"loss": nats, "unknown_bytes": 0})
            for n, (corpus, made, due, nats) in enumerate(rows)
        ]

    def verdict(loss):
        new, rival = results(calls(F), loss), ScoredModel("version 1", results("No.", 10))
        return judge(OBJECTIVE, "call_accuracy", Promote(), new, floor=None, rival=rival)

    assert verdict(10.5).passed
    assert verdict(20).fault == Fault.WORSE_ON_A_CORPUS
    assert verdict(20).reason.startswith("On talk its bits_per_byte is")


def test_the_floor_is_the_most_frequent_turn():
    def floor(*references):
        cases = [Case(None, [each], {"target_ids": [0]}) for each in references]
        name, answered = OBJECTIVE.trivial_answer(cases, FloorData([], lambda: np.ones(2)))
        return name, OBJECTIVE.scorer("call_accuracy", answered)(np.arange(len(cases)))

    assert floor("a", "b", "c", calls(F)) == ("never calling a tool", 0.75)
    assert floor("a", calls(G), calls(F), calls(F)) == ("the most frequent call", 0.5)


def test_a_report_shows_the_first_wrong_turn_and_marks_the_wrong_argument():
    texts = ["one", "Hi.", "two", ""]
    messages = [{"role": ["user", "assistant"][n % 2], "content": t} for n, t in enumerate(texts)]
    measures = {"loss": 1, "unknown_bytes": 0}
    case = Case(["Hello.", calls(("f", F[1] | {"a": 2}))], ["Hi.", calls(F)], measures)
    prompt, predicted, reference, _ = OBJECTIVE.explain({"messages": messages}, case)
    assert prompt.value.endswith("user: two")
    marked = [[f.value[m.start : m.end] for m in f.marks] for f in (predicted, reference)]
    assert marked == [['"a": 2'], ['"a": 1']]


TOOLS = [
    in_openai_layout({"name": topic, "parameters": {"properties": {"kind": {"type": "string"}}}})
    for topic in list(TOPICS)[:2]
]


# As many tokens as a call, because a batch holds rows of one length.
NO_CALL = "here is a big old"


def requests(count=400):
    """A noun of the first two topics calls that topic's tool. The others get text."""
    draw, rows = random.Random(0), {}
    while len(rows) < count:
        noun = draw.choice(list(toys.NOUNS))
        request = " ".join([noun, *draw.sample(FILLERS, 3)])
        answer = {"role": "assistant", "content": NO_CALL}
        if toys.NOUNS[noun] in list(TOPICS)[:2]:
            call = in_openai_layout({"name": toys.NOUNS[noun], "arguments": {"kind": noun}})
            answer = {"role": "assistant", "content": None, "tool_calls": [call]}
        rows[request] = {"messages": [{"role": "user", "content": request}, answer]}
    return list(rows.values())


def save_base(folder):
    """Its template drops tools, and has a variable of its own."""
    text = [json.dumps([requests(60), TOOLS]), "\n".join(toys.NOUNS), "<tool_call>\n</tool_call>"]
    text.append("You can call these tools. To call one, write NAME KEY VALUE\nsystem\nuser")
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(text, 600, show_progress=False)
    tokenizer.add_tokens(
        ['<tool_call>\n{"name": "', '", "arguments": {"kind": "', '"}}\n</tool_call>']
    )
    tokenizer.chat_template = (
        "{{ reply_style }}{% for m in messages %}{{ m.role ~ '\n' ~ m.content ~ eos_token }}"
        "{% endfor %}{{ 'assistant\n' if add_generation_prompt }}"
    )
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 48, "intermediate_size": 96, "num_attention_heads": 4}
    shape |= dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    shape["initializer_range"] = 0.1
    transformers.set_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    base = save_base(folder / "base")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("corpusmill.steps.finetune.train_in_child", train_here)
        yield toys.recipe_for(
            folder,
            "causal-lm",
            requests(),
            base,
            300,
            data={"rows": {"train": "rows.jsonl", "tools": "tools.json"}},
            model={"base": base, "template_arguments": {"reply_style": "big\n"}},
            evaluate={"max_new_tokens": 8},
        )


@pytest.fixture
def model(recipe, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(recipe.parent / "home"))
    return toys.trained(recipe)


def test_a_model_learns_when_to_call_which_tool_and_beats_its_base(model, recipe):
    assert list(model.metrics)[:5] == list(CALL_METRICS)
    assert model.metrics["call_accuracy"] > 0.9 and model.metrics["false_call_rate"] < 0.1
    job = job_of(recipe)
    base, _ = RivalStep(job, None).run(run_until(job, "transform"))
    assert base.read_json("metrics.json")["metrics"]["tool_accuracy"] == 0
    assert "call_accuracy" in model.page()


def test_predict_gives_calls_as_structures(model):
    topic = TOOLS[0]["function"]["name"]
    noun, other = TOPICS[topic][0], list(TOPICS.values())[2][0]
    end = " ".join(FILLERS[:3])
    call = in_openai_layout({"name": topic, "arguments": {"kind": noun}})
    assert model.predictor.predict([f"{noun} {end}", f"{other} {end}"]) == [
        {"prediction": "", "tool_calls": [call]},
        {"prediction": NO_CALL, "tool_calls": []},
    ]


def test_plain_transformers_with_the_exported_template_gives_the_scored_answers(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.export)
    plain = transformers.AutoModelForCausalLM.from_pretrained(model.export)
    for result in model.results[:12]:
        request = {"role": "user", "content": result.input["messages"][0]["content"]}
        prompt = tokenizer.apply_chat_template(
            [request], tools=TOOLS, add_generation_prompt=True, return_tensors="pt"
        )
        assert tokenizer.decode(prompt["input_ids"][0]).startswith("big\nsystem\nYou can call")
        generated = plain.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
        [scored] = result.prediction
        if isinstance(scored, dict):
            scored = f"<tool_call>\n{json.dumps(scored['tool_calls'][0]['function'])}\n</tool_call>"
        assert tokenizer.decode(generated, skip_special_tokens=True) == scored


def test_evaluate_scores_the_calls_of_a_model_that_learnt_none(recipe, tmp_path):
    rows, base = toys.instructions(30), recipe.parent / "base"
    settings = {"holdout": False, "train": False, "evaluate": {"max_new_tokens": 2}}
    plain = toys.recipe_for(tmp_path, "causal-lm", rows, base, 0, **settings)
    export = run_until(job_of(plain), "finetune")["finetune"].folder / "model"
    (file := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, requests(12))))
    found = evaluate_file(str(export), UserFile(str(file)))
    assert (found["metric"], found["metrics"]["tool_accuracy"]) == ("call_accuracy", 0)


def test_the_run_says_that_it_replaces_the_template(recipe, caplog):
    run_until(job_of(recipe), "tokenizer", check=True)
    assert "chat template does not show tools" in caplog.text


def test_a_tokenizer_that_cannot_write_a_call_is_refused_before_training(recipe):
    with pytest.raises(InputError, match="could write no tool call"):
        run_until(job_of(recipe, "tokenizer.mode=replace"), "tokenizer")
    cured = load_recipe(recipe, ["tokenizer.mode=replace", "tokenizer.byte_fallback=true"])
    texts = [part["text"] for row in preview_tokens(cured, "valid") for part in _parts(row)]
    assert any('{"name": "animal", "arguments": {"kind": ' in text for text in texts)


def _parts(row):
    return [part for sequence in row["sequences"] for part in sequence["parts"] if part["learnt"]]


def test_preview_marks_calls_but_not_results_or_turns_of_weight_0(recipe, tmp_path, capsys):
    request, call = next(row for row in requests() if "tool_calls" in row["messages"][1])[
        "messages"
    ]
    turns = [request, {"role": "assistant", "content": "old", "weight": 0}, request, call]
    turns += [{"role": "tool", "content": "found"}, {"role": "assistant", "content": "here"}]
    (file := tmp_path / "row.jsonl").write_text(json.dumps({"messages": turns}))
    rows = list(
        preview_tokens(load_recipe(recipe, [f"data.rows.train={file}", "holdout=false"]), "train")
    )
    [[sequence]] = [row["sequences"] for row in rows]
    written = json.dumps(call["tool_calls"][0]["function"])
    learnt = [part["text"] for part in sequence["parts"] if part["learnt"]]
    assert learnt == [f"<tool_call>\n{written}\n</tool_call><|endoftext|>", "here<|endoftext|>"]
    show_tokens(rows, "train")
    shown = capsys.readouterr().out
    assert "\nold<|endoftext|>" in shown and "\nfound\n" in shown and "⟦here<|endoftext|>⟧" in shown


def test_a_metric_of_calls_is_refused_before_training_on_data_without_any(tmp_path, tiny_gpt2):
    settings = {"evaluate": {"metric": "tool_accuracy"}}
    job = job_of(
        toys.recipe_for(tmp_path, "causal-lm", toys.instructions(), tiny_gpt2, 1, **settings)
    )
    with pytest.raises(InputError, match="tool_accuracy needs data with tools"):
        check_gate(job, run_until(job, "transform")["transform"])
