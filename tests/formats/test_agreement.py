"""Every way to ask a registered model gives the same answers, as the manual promises."""

import json
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pytest
import torch
from formats.learners import TASKS, run, write_recipe
from serving.lab import serving
from transformers import AutoModelForSeq2SeqLM
from typer.testing import CliRunner

from corpusmill.cli.commands import app
from corpusmill.evaluation.results import read_results
from corpusmill.objectives.common.masking import hidden_words, swap_words
from corpusmill.tracking.connection import registry_uri, tracking_uri

# The tolerances of "How far answers differ" in docs/reference/formats.md.
ROUNDING = 0.0001
INT8_EQUAL_ANSWERS = 0.95
INT8_SCORE = 0.15


@pytest.fixture(autouse=True)
def shared_registry(module_home, in_process, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    monkeypatch.delenv("CORPUSMILL_SERVE_TOKEN", raising=False)


def input_of(task, result):
    """What the model was asked for a test row. Two tasks change the row's text first."""
    if task == "token-detection":
        return {"text": swap_words(result.input["text"])[0].text}
    if task == "masked-lm":
        text, spans = hidden_words(result.input["text"])
        for start, end in reversed(spans):
            text = f"{text[:start]}[MASK]{text[end:]}"
        return {"text": text}
    return result.input


def unusual_inputs(usual):
    """With words that the model never saw, with one word, and with more than fit into it."""
    role = "context" if "context" in usual else next(iter(usual))
    text = " ".join(usual[role]) if role == "tokens" else usual[role]
    texts = [f"Żółw 😀 </s> <pad> {text}", text.split()[0], " ".join([text] * 12)]
    return [usual | {role: each.split(" ") if role == "tokens" else each} for each in texts]


def from_server(model, runtime, inputs):
    """Requests of one to three inputs, which the server batches in whatever way they arrive."""
    requests = [inputs[n : n + 1 + n % 3] for n in range(len(inputs))]
    with serving(model, runtime) as client, ThreadPoolExecutor(8) as clients:
        assert client.health()["runtime"] == runtime
        replies = list(clients.map(lambda sent: client.predict(*sent).json(), requests))
    answers = [reply["predictions"][0] for reply in replies]
    for first, reply in enumerate(replies):
        assert reply["version"] == 1
        assert_equal(reply["predictions"], answers[first : first + 1 + first % 3])
    return answers


def from_command(model, runtime, inputs, folder):
    file = folder / "inputs.jsonl"
    file.write_text("".join(json.dumps(each) + "\n" for each in inputs))
    arguments = ["predict", model, str(file), "--json", "--runtime", runtime]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return [json.loads(line) for line in result.stdout.splitlines()]


def from_mlflow(model, inputs):
    mlflow.set_tracking_uri(tracking_uri())
    mlflow.set_registry_uri(registry_uri())
    loaded = mlflow.pyfunc.load_model(f"models:/{model}")
    answers = loaded.predict(inputs, params={"scores": True})
    plain = [None if answer.get("abstain") else answer["prediction"] for answer in answers]
    assert loaded.predict(inputs) == plain
    return answers


def assert_equal(found, expected):
    """Equal, except for the rounding of numbers."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_equal(found[key], expected[key])
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_equal(ours, theirs)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=ROUNDING)
    else:
        assert found == expected


def assert_as_scored(task, answers, results):
    for answer, result in zip(answers[: len(results)], results, strict=True):
        scored = {"prediction": result.prediction, **result.measures}
        if task == "masked-lm":  # Its scored prediction is only the words that fill the gaps.
            answer = {"prediction": [gap[0]["token"] for gap in answer["candidates"]]}
        if task == "token-classification":  # It is scored by its tags.
            answer = {"prediction": answer["tags"]}
        if task == "token-detection":  # Its other scored keys are counts.
            scored = {"prediction": result.prediction}
        shared = answer.keys() & scored.keys()
        assert_equal({key: answer[key] for key in shared}, {key: scored[key] for key in shared})


def best_scores(answer):
    if "candidates" in answer:
        return [gap[0]["score"] for gap in answer["candidates"]]
    return answer.get("scores", [answer.get("score")])


def assert_within_int8_tolerance(found, expected):
    equal = [
        (ours, theirs)
        for ours, theirs in zip(found, expected, strict=True)
        if all(ours.get(key) == theirs.get(key) for key in ("prediction", "abstain"))
    ]
    assert len(equal) >= INT8_EQUAL_ANSWERS * len(expected)
    for ours, theirs in equal:
        assert best_scores(ours) == pytest.approx(best_scores(theirs), abs=INT8_SCORE)


def assert_plain_transformers_generates(export):
    """This T5 has more decoder than encoder layers, which transformers' own cache cannot hold."""
    model = AutoModelForSeq2SeqLM.from_pretrained(export)
    assert model.generate(torch.tensor([[5, 1]])).shape[1] > 1


@pytest.mark.parametrize("name", TASKS)
def test_serve_predict_mlflow_and_the_scored_predictions_agree(name, tmp_path):
    task, model, recipe = TASKS[name], f"{name}@champion", write_recipe(tmp_path, name)
    artifacts, _ = run(recipe)
    metric, lowest, highest = task.learnt
    assert lowest <= artifacts["evaluate"].read_json("metrics.json")["metrics"][metric] <= highest
    results = read_results(artifacts["evaluate"].folder)
    inputs = [input_of(name, result) for result in results]
    inputs += unusual_inputs(inputs[0])

    def answers_of(runtime, scored):
        served = from_server(model, runtime, inputs)
        assert_equal(from_command(model, runtime, inputs, tmp_path), served)
        assert_as_scored(name, served, read_results(scored.folder))
        return served

    in_torch = answers_of("torch", artifacts["evaluate"])
    if name == "text-classification":
        assert {answer["abstain"] for answer in in_torch} == {True, False}

    if name == "seq2seq":
        assert_plain_transformers_generates(artifacts["finetune"].folder / "model")

    if task.format:
        artifacts, _ = run(recipe, f"export={task.format}")
        in_float32 = answers_of(task.format, artifacts[f"export {task.format}"])
        assert_equal(in_float32, in_torch)

        artifacts, [export] = run(recipe, f"export={{formats: [{task.format}], int8: true}}")
        assert export["shipped"], export["reason"]
        in_int8 = answers_of(task.format, artifacts[f"export {task.format}"])
        assert_within_int8_tolerance(in_int8[: len(results)], in_torch[: len(results)])
        # A generated text has no score that would show whether int8 really answered.
        assert in_int8 != in_float32 or name == "seq2seq"

    # MLflow's model stays with torch, whatever is attached. Its answers do not repeat the input.
    for ours, theirs, given in zip(from_mlflow(model, inputs), in_torch, inputs, strict=True):
        assert_equal(given | ours, given | theirs)
