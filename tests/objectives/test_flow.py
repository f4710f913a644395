"""Each objective through the real flow, then through every way of asking its model."""

import json
from itertools import product
from types import SimpleNamespace

import mlflow
import pandas
import pytest
from objectives import toys
from workshop import FILLERS, TOPICS

from corpusmill import InputError, load_model
from corpusmill.cli.predicting import predict_lines
from corpusmill.flows import prefect_server, train
from corpusmill.tracking.connection import tracking_uri

BIG_SAW = [
    {"text": "big saw", "type": "tool", "start": 1, "end": 3, "char_start": 3, "char_end": 10}
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder))
        with prefect_server():
            yield folder


@pytest.fixture
def run(home, tmp_path, monkeypatch, capsys):
    """Trains a model, which must beat its base."""
    monkeypatch.setenv("CORPUSMILL_HOME", str(home))

    def run(task, *recipe, **settings):
        outcome = train(toys.recipe_for(tmp_path, task, *recipe, **settings))
        assert outcome["promoted"], outcome["reason"]
        mlflow.set_tracking_uri(tracking_uri())
        mlflow.set_registry_uri(tracking_uri())

        def command(line, name="input.txt"):
            (tmp_path / name).write_text(line + "\n")
            capsys.readouterr()
            predict_lines(f"{task}@champion", tmp_path / name, None, as_json=False)
            return capsys.readouterr().out.removesuffix("\n")

        return SimpleNamespace(
            metrics=outcome["metrics"],
            library=load_model(outcome["model"]),
            served=mlflow.pyfunc.load_model(f"models:/{task}@champion"),
            command=command,
        )

    return run


def test_token_classification(run, tiny_bert):
    model = run("token-classification", toys.tagged_rows(), tiny_bert, 100)
    assert model.metrics["f1"] > 0.9
    assert json.loads(model.command("my big saw was here")) == BIG_SAW
    assert model.served.predict(["my big saw"]) == [BIG_SAW]
    assert model.served.predict(pandas.DataFrame({"tokens": [["my", "big", "saw"]]})) == [BIG_SAW]
    with pytest.raises(InputError, match="a sentence, or a list of words"):
        model.library.predict([[1, 2]])


def test_question_answering(run, tiny_bert):
    model = run("question-answering", toys.questions(), tiny_bert, 100)
    assert model.metrics["exact_match"] > 0.9
    assert model.command("is there a\tmy old Horse was here") == "Horse"
    assert model.served.predict([{"question": "is there a", "context": "a red plum"}]) == ["plum"]
    with pytest.raises(
        InputError, match=r"line 1: .*'question' and a text for the role 'context'.* with a tab"
    ):
        model.command("is there a")


def test_masked_lm(run, tiny_bert):
    training = {"steps": 400, "learning_rate": 0.01, "merge": "none"}
    model = run("masked-lm", toys.paired_texts(), tiny_bert, 0, train=training)
    assert model.metrics["perplexity"] < 3
    assert model.command("cat a dog [MASK] plum here") == "cat a dog the plum here"
    assert model.served.predict(["cat <mask> dog the plum here"]) == ["cat a dog the plum here"]


def test_causal_lm(run, tiny_gpt2):
    def chat(*texts):
        return [
            {"role": r, "content": t} for r, t in zip(("user", "assistant"), texts, strict=False)
        ]

    rows = [{"messages": chat(row["source"], row["target"])} for row in toys.instructions()]
    model = run("causal-lm", rows, tiny_gpt2, 150, 0.002, evaluate={"answer_pattern": r"\w+"})
    assert model.metrics["exact_match"] > 0.9
    assert model.command("my old horse") == "a animal"
    assert model.command(json.dumps({"messages": chat("the red plum")}), "input.jsonl") == "a fruit"
    assert model.served.predict([{"messages": chat("a big saw", "no idea")}]) == ["a tool"]


def test_token_detection(run, tiny_electra):
    # Each place has words of its own, so a swapped word is always out of place.
    places = [*TOPICS.values(), FILLERS[:4], FILLERS[4:8]]
    rows = [{"text": " ".join(words)} for words in product(*places)]
    # Smoothing keeps the generator making the mistakes that the discriminator learns from.
    training = {"steps": 200, "learning_rate": 0.005, "merge": "none", "label_smoothing": 0.5}
    model = run("token-detection", rows, tiny_electra, 0, train=training)
    assert model.metrics["f1"] > 0.95  # Suspecting every word gives 0.33.
    assert model.command("cat plum saw my old") == "[]"
    assert model.served.predict(["cat old saw my red", "my pear saw a new"]) == [["old"], ["my"]]
