"""What a client gets for good and for bad inputs."""

import json
import logging
import shutil

import pytest
from safetensors.numpy import load_file, save_file
from serving.lab import edited_copy, serving

from corpusmill.cli.predicting import predict_lines
from corpusmill.objectives import OBJECTIVES


@pytest.fixture
def printed(tmp_path, capfd):
    """What `predict --json` prints."""

    def predict(export, inputs, corpus=None, probabilities=False):
        lines = tmp_path / "inputs.jsonl"
        lines.write_text("\n".join(map(json.dumps, inputs)))
        capfd.readouterr()
        predict_lines(str(export), lines, corpus, True, probabilities)
        return [json.loads(line) for line in capfd.readouterr().out.splitlines()]

    return predict


# The sample has no search model. tests/search/test_use.py checks those.
@pytest.mark.parametrize(
    "task", [t for t in OBJECTIVES.names() if not OBJECTIVES.find(t).roles.are_for_search]
)
def test_each_task_answers_as_predict_does_even_without_its_files(exports, task, tmp_path, printed):
    export = exports / task / "model"
    inputs = json.loads((exports / task / "answers.json").read_text())["inputs"]
    with serving(shutil.copytree(export, tmp_path / "copy")) as client:
        shutil.rmtree(tmp_path / "copy")
        reply = client.predict(*inputs)
    assert reply.json() == {"version": None, "predictions": printed(export, inputs)}


def test_ids_corpora_and_probabilities_are_as_in_predict(classifier, tmp_path, printed):
    export = tmp_path / "two corpora"
    with edited_copy(classifier, export) as config:
        prefix = {"format": 1, "name": "prefix", "options": {"src_prefix": "hammer"}}
        config["corpora"]["tools"] = {"transforms": [prefix], "languages": None}
    inputs = [{"id": 7, "score": "mine", "text": "my dog"}, "a plum"]
    with serving(export) as client:
        for corpus, probabilities in (("rows", True), ("rows", False), ("tools", False)):
            reply = client.predict(*inputs, corpus=corpus, probabilities=probabilities)
            assert reply.json()["predictions"] == printed(export, inputs, corpus, probabilities)
        assert "`corpus`. Choose from: rows, tools" in client.predict("a").json()["error"]
        assert "Did you mean 'tools'" in client.predict("a", corpus="tool").json()["error"]
        body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
        assert client.post(
            "/predict", json=body["content"]["application/json"]["example"]
        ).is_success


def test_a_bad_input_gets_an_error_in_its_place_and_is_not_logged(trap, caplog, capfd):
    logging.getLogger("corpusmill.serving").addHandler(caplog.handler)
    bad = [None, 3, {"txt": "SECRET"}, ["SECRET"], "SECRET \ud83d", "SECRET boom"]
    with serving(trap.export) as client:
        reply = client.predict("my dog", *bad, {"text": "a plum", "error": 404})
        first, *failed, last = reply.json()["predictions"]
        assert (reply.status_code, first["prediction"], last["prediction"]) == (
            200,
            "animal",
            "fruit",
        )
        assert [list(each) for each in failed] == [["error"]] * len(bad)
        assert "error" not in last and last["input_error"] == 404
        assert [client.predict(each).status_code for each in bad] == [*[422] * 5, 500]
        assert client.post("/predict?SECRET", content="SECRET").status_code == 400
        outcomes = ("answered", "bad", "failed")
        assert [client.metric("inputs_total", outcome=each) for each in outcomes] == [2, 10, 2]
        assert "SECRET" not in client.get("/metrics").text
    logging.getLogger("corpusmill.serving").removeHandler(caplog.handler)
    ours = "".join(r.getMessage() for r in caplog.records if not r.name.startswith("httpx"))
    assert "KeyError" in ours
    assert "SECRET" not in ours + "".join(capfd.readouterr())


def test_a_malformed_request_is_told_what_is_wrong(exports):
    refusals = {
        b"": (400, "not JSON"),
        '{"inputs": ["café"]}'.encode("cp1252"): (400, "UTF-8"),
        b"[" * 100_000: (400, "not JSON"),
        b'["a dog"]': (422, '{"inputs": '),
        b'{"inputs": "a dog"}': (422, "`inputs`"),
        b'{"inputs": [], "corpsu": "a"}': (422, "`corpsu`"),
        b'{"inputs": [], "\\ud83d": "a"}': (422, "Send an object"),
        b'{"inputs": ["dog"], "probabilities": true}': (422, "text classifier"),
    }
    with serving(exports / "seq2seq/model") as client:
        for body, (status, words) in refusals.items():
            reply = client.post("/predict", content=body)
            assert (reply.status_code, words in reply.json()["error"]) == (status, True), body[:50]
        assert client.predict().json()["predictions"] == []
        assert client.post("/predict", content='{"inputs": ["dog"]}'.encode("utf-8-sig")).is_success


def test_nan_becomes_null(classifier, tmp_path):
    export = shutil.copytree(classifier, tmp_path / "nan")
    weights = load_file(export / "model.safetensors")
    weights["classifier.bias"] = weights["classifier.bias"] * float("nan")
    save_file(weights, export / "model.safetensors")
    with serving(export) as client:
        reply = client.predict({"text": "my dog", "weight": float("inf")})
    (answer,) = json.loads(reply.text, parse_constant=pytest.fail)["predictions"]
    assert (answer["score"], answer["weight"]) == (None, None)
