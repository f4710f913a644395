"""The MLflow model of a version: its signature, its input example and its `scores`."""

import json
import shutil
from pathlib import Path

import mlflow
import pandas
import pytest
from mlflow.pyfunc.scoring_server import invocations

from corpusmill import load_model
from corpusmill.store import write_json
from corpusmill.tracking.packaging import save_pyfunc

SAMPLE = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
TEXTS = ["my old horse", "a red plum"]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(SAMPLE, folder, filter="data")
    return folder / "exports"


def packaged(export, folder):
    save_pyfunc(export, folder)
    return mlflow.pyfunc.load_model(str(folder))


def served(model, body):
    """What `mlflow models serve` answers."""
    schema = model.metadata.get_input_schema()
    response = invocations(json.dumps(body), "application/json", model, schema).response
    return json.loads(response)["predictions"]


def test_every_form_of_input_gives_predictions_or_whole_answers(exports, tmp_path):
    export = exports / "text-classification/model"
    model, whole = packaged(export, tmp_path / "model"), load_model(export).predict(TEXTS)
    records = [{"text": text} for text in TEXTS]
    assert model.predict(TEXTS[0]) == ["animal"]
    for given in (TEXTS, records, pandas.DataFrame(records), pandas.DataFrame({"body": TEXTS})):
        assert model.predict(given) == ["animal", "fruit"]
        assert model.predict(given, params={"scores": True}) == whole
    for body in (
        {"inputs": TEXTS},
        {"inputs": records},
        {"inputs": {"text": TEXTS}},
        {"dataframe_records": records},
    ):
        assert served(model, body) == ["animal", "fruit"]
        assert served(model, body | {"params": {"scores": True}}) == whole


def test_each_tasks_example_gives_what_its_signature_says(exports, tmp_path):
    for task in exports.iterdir():
        model = packaged(task / "model", tmp_path / task.name)
        request = json.loads((tmp_path / task.name / "serving_input_example.json").read_text())
        [prediction] = served(model, request)
        assert model.predict(model.input_example) == [prediction]
        [output] = model.metadata.signature.outputs.to_dict()
        assert output["type"] == {str: "string", list: "array"}[type(prediction)]
        [answer] = served(model, request | {"params": {"scores": True}})
        assert answer["prediction"] == prediction


def test_packaging_loads_no_model_and_names_a_corpus_if_they_differ(exports, tmp_path):
    export = shutil.copytree(exports / "seq2seq/model", tmp_path / "export")
    config = json.loads((export / "corpusmill/card.json").read_text())
    config["corpora"]["plain"] = {"transforms": [], "languages": None}
    write_json(export / "corpusmill/card.json", config)
    (export / "model.safetensors").write_text("no weights")
    save_pyfunc(export, tmp_path / "model")
    request = json.loads((tmp_path / "model/serving_input_example.json").read_text())
    assert request["params"] == {"corpus": "rows"}
