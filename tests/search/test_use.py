"""Using a search model: `predict`, Python, MLflow, `serve`, ONNX and the model card."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import openai
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from in_process import train_here
from serving.lab import edited_copy, serve_command, serving, until
from toy_search import DOCUMENTS, search_recipe, write_beir, write_jsonl, write_pairs
from workshop import job_of, write_csv

from corpusmill import InputError, load_model
from corpusmill.api.history.models import NamedModel
from corpusmill.cli.commands import app
from corpusmill.corpora.formats.beir import read_documents
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.options import ReadOptions
from corpusmill.serving import following, versions
from corpusmill.steps.export import export_records
from corpusmill.steps.order import run_until
from corpusmill.store import Artifact, Store
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.packaging import save_pyfunc
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import ERASED

TEXTS = ["puppy garden", *list(DOCUMENTS.values())[:4]]
TOKEN = "a-token-of-enough-characters"


def exported(folder, base, task, **settings):
    """The torch export, its int8 conversion, and the record of that in `run --json`."""
    settings |= {"train": {"steps": 2}, "export": {"formats": ["onnx"], "int8": True}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr("corpusmill.steps.finetune.train_in_child", train_here)
        job = job_of(search_recipe(folder, base, task, **settings))
        artifacts = run_until(job, "export")
        [record] = export_records(job, artifacts)
    torch, int8 = (artifacts[step].folder / "model" for step in ("finetune", "export onnx"))
    scores = artifacts["evaluate"].read_json("metrics.json")["metrics"]
    return SimpleNamespace(torch=torch, int8=int8, record=record, scores=scores)


def prompted_in(folder, search_bert):
    """It has two prompts, which it leaves out of pooling, a Dense layer and a prefix."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pooling = modules.Pooling(32, ("max", "mean"), include_prompt=False)
    layers = [modules.Transformer(str(search_bert)), pooling, modules.Dense(64, 12)]
    prompts = {"query": "find ", "document": "plain old "}
    SentenceTransformer(modules=[*layers, modules.Normalize()], prompts=prompts).save(
        str(folder / "base"), create_model_card=False
    )
    prefix = [{"prefix": {"tgt_prefix": "red"}}]
    return exported(folder, str(folder / "base"), "embedding", transforms=prefix)


@pytest.fixture(scope="module")
def prompted(search_bert, tmp_path_factory):
    return prompted_in(tmp_path_factory.mktemp("prompted"), search_bert)


@pytest.fixture(scope="module")
def symmetric(prompted, tmp_path_factory):
    """The same weights without prompts or transforms."""
    folder = tmp_path_factory.mktemp("symmetric") / "model"
    with edited_copy(prompted.torch, folder) as config:
        config["facts"]["conventions"]["prompts"] = {}
        config["corpora"]["things"]["transforms"] = []
    return folder


@pytest.fixture(scope="module")
def reranker(search_bert, tmp_path_factory):
    return exported(tmp_path_factory.mktemp("reranker"), str(search_bert), "reranking")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CORPUSMILL_SERVE_TOKEN", raising=False)


@pytest.fixture
def predict(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        app(["predict", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr()

    return run


def predictions(answers):
    return np.array([answer["prediction"] for answer in answers])


def vectors(model, texts=TEXTS, input_type="document"):
    return predictions(load_model(model).predict(texts, input_type=input_type))


def close(found, wanted, tolerance=1e-5):
    return np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, 0, tolerance)


def written_vectors(file="vectors.parquet"):
    return pq.read_table(file)["prediction"].to_pylist()


def client_of(server, key="unused"):
    url = str(server.base_url.join("/v1"))
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)


def test_a_beir_corpus_gets_the_vectors_of_the_documents_that_are_scored(prompted, predict):
    rows = [{"_id": f"d{n}", "title": "old dog" * (n % 2), "text": t} for n, t in enumerate(TEXTS)]
    rows += [{"_id": "no title", "text": "cat"}, {"_id": "no text", "title": "cat", "text": ""}]
    corpus = write_jsonl(Path("corpus.jsonl"), [*rows, {"_id": "empty", "title": "", "text": ""}])
    said = predict(prompted.torch, corpus, "--output", "vectors.parquet").err
    table = pq.read_table("vectors.parquet")
    added = ["prediction", "model_version", "runtime", "truncated"]
    assert table.column_names == ["_id", "title", "text", *added]
    assert table["prediction"].type == pa.list_(pa.float32(), 12)
    assert "'title' and 'text' as documents" in said and table["model_version"][0].as_py() in said
    [scored] = read_documents(DataFile(str(corpus)), ReadOptions(), {"empty document": 0})
    *found, empty = written_vectors()
    assert close(found, predictions(load_model(prompted.torch).predict(scored.to_pylist())))
    assert empty is None
    printed = predict(prompted.torch, corpus, "--json").out.splitlines()
    assert close(predictions(map(json.loads, printed[:-1])), found)
    with pytest.raises(InputError, match=r"its corpus\.jsonl"):
        predict(prompted.torch, write_beir(Path("beir"), 2, 0, 2), "--input-type", "document")


def test_a_model_with_two_prompts_never_guesses_what_a_text_is(prompted, symmetric, predict):
    model, table = load_model(prompted.torch), write_csv(Path("a.csv"), zip(TEXTS), ["text"])
    queries, documents = vectors(prompted.torch, input_type="query"), vectors(prompted.torch)
    assert not close(queries, documents, 0.01)
    for unsaid in (
        lambda: model.predict(TEXTS),
        lambda: model.predict([{"title": "dog", "text": "cat"}]),
        lambda: model.predict([{"query": "dog", "document": "cat"}]),
        lambda: predict(prompted.torch, stdin="puppy\n"),
        lambda: predict(prompted.torch, table, "--output", "vectors.parquet"),
    ):
        with pytest.raises(InputError, match="--input-type"):
            unsaid()
    mixed = model.predict([{"query": TEXTS[0]}, {"document": TEXTS[1]}, {"positive": TEXTS[2]}])
    assert close(predictions(mixed), [queries[0], *documents[1:3]])
    for flags, wanted in (
        (["--input-type", "query"], queries),
        (["--input-type", "document"], documents),
        (["--column", "query=text"], queries),
        (["--column", "document=text"], documents),
    ):
        predict(prompted.torch, table, *flags, "--output", "vectors.parquet")
        assert close(written_vectors(), wanted)
    line = json.loads(predict(prompted.torch, "--json", "--input-type=query", stdin=TEXTS[0]).out)
    assert line["text"] == TEXTS[0] and close(line["prediction"], queries[0])
    assert line["model_version"] == mixed[0]["model_version"]
    plain = load_model(symmetric).predict(TEXTS)
    assert close(predictions(plain), vectors(symmetric, input_type="query"))
    assert plain[0]["model_version"] != line["model_version"]


def test_a_table_of_pairs_and_the_other_output_formats(prompted, predict):
    pairs = write_csv(
        Path("pairs.csv"), zip(TEXTS, TEXTS[::-1], strict=True), ["query", "positive"]
    )
    with pytest.raises(InputError, match="both queries and documents"):
        predict(prompted.torch, pairs)
    wanted = vectors(prompted.torch, TEXTS[::-1])
    predict(prompted.torch, pairs, "--input-type", "document", "--output", "out.csv")
    assert close(list(map(json.loads, pd.read_csv("out.csv")["prediction"])), wanted)
    predict(prompted.torch, pairs, "--input-type", "document", "--output", "out.jsonl")
    assert close(list(pd.read_json("out.jsonl", lines=True)["prediction"]), wanted)
    with pytest.raises(InputError, match=r"Write \.parquet"):
        predict(prompted.torch, pairs, "--input-type", "document", "--output", "out.xlsx")
    with pytest.raises(InputError, match="no input type 'passage'"):
        predict(prompted.torch, pairs, "--input-type", "passage")


def test_a_recipes_columns_say_the_type_but_do_not_change_beir_files(
    prompted, predict, monkeypatch
):
    data = {
        "things": {"train": {"path": ["a.csv"]}, "columns": {"query": "ask", "positive": "text"}}
    }
    version = NamedModel("version 1", prompted.torch, {"settings": {"data": data}})
    monkeypatch.setattr("corpusmill.cli.predicting_files.open_model", lambda *_: replace(version))
    asked = write_csv(Path("asked.csv"), zip(TEXTS), ["ask"])
    assert "'ask' as queries" in predict("things@1", asked).err
    with pytest.raises(InputError, match="--input-type"):
        predict("things@1", write_csv(Path("any.csv"), zip(TEXTS), ["text"]))
    corpus = write_jsonl(Path("corpus.jsonl"), [{"_id": "a", "title": "dog", "text": "cat"}])
    predict("things@1", corpus, "--output", "vectors.parquet")
    assert close(written_vectors(), vectors(prompted.torch, ["dog cat"]))


def test_a_reranker_scores_pairs_in_every_form(reranker, predict):
    model, pairs = load_model(reranker.torch), [("puppy garden", text) for text in TEXTS]
    wanted = predictions(model.predict([{"query": q, "positive": d} for q, d in pairs]))
    assert len(set(wanted)) == len(pairs) and close(predictions(model.predict(pairs)), wanted)
    for name in ("positive", "document", "text"):
        table = write_csv(Path("pairs.csv"), pairs, ["query", name])
        predict(reranker.torch, table, "--output", "scores.parquet")
        assert close(written_vectors("scores.parquet"), wanted)
    printed = predict(reranker.torch, stdin="".join(f"{q}\t{d}\n" for q, d in pairs)).out
    assert close(list(map(float, printed.split())), wanted)
    with pytest.raises(InputError, match="a `query` and a `document`"):
        model.predict(["puppy"])
    with pytest.raises(InputError, match="Only an embedding model"):
        model.predict(pairs, input_type="query")
    save_pyfunc(reranker.torch, Path("pyfunc"))
    frame = pd.DataFrame(pairs, columns=["query", "document"])
    assert close(mlflow.pyfunc.load_model("pyfunc").predict(frame), wanted)
    with serving(reranker.int8) as server:
        answers = server.predict(*({"query": q, "document": d} for q, d in pairs)).json()
        assert close(predictions(answers["predictions"]), wanted, 0.05)
        with pytest.raises(openai.NotFoundError, match="gives no vectors"):
            client_of(server).embeddings.create(model="any", input="puppy")


def test_drift_reads_queries_for_an_embedding_model_and_pairs_for_a_reranker(
    prompted, reranker, capsys
):
    pairs = write_pairs(Path("pairs.csv"), 40)
    for model in (prompted, reranker):
        capsys.readouterr()
        app(["drift", str(model.torch), str(pairs), "--json"], standalone_mode=False)
        outcome = json.loads(capsys.readouterr().out)
        assert outcome["inputs"] == 40 and outcome["drifted"] is not True


def test_int8_is_scored_and_named_and_a_plain_graph_gives_torchs_vectors(prompted, reranker):
    from corpusmill.evaluation.formats import convert

    for model in (prompted, reranker):
        assert model.record["metrics"] == pytest.approx(model.scores, abs=0.1)
    convert(prompted.torch, Path("onnx"), "onnx", int8=False)
    texts = [*TEXTS, "dog " * 50]
    for input_type in ("query", "document"):
        torch, onnx, int8 = (
            load_model(each).predict(texts, input_type=input_type)
            for each in (prompted.torch, "onnx", prompted.int8)
        )
        assert close(predictions(onnx), predictions(torch))
        assert close(predictions(int8), predictions(torch), 0.05)
    assert [each[0]["runtime"] for each in (torch, onnx, int8)] == ["torch", "onnx", "onnx-int8"]
    assert torch[0]["model_version"] == int8[0]["model_version"] and int8[-1]["truncated"]


def test_the_program_of_the_card_gives_our_answers(prompted, reranker, monkeypatch):
    def program_of(model, folder):
        app(["export", str(model), folder], standalone_mode=False)
        card, names = Path(folder, "README.md").read_text(), {}
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            exec(re.search(r"```python\n(.*)```", card, re.S)[1], names)
        return card, names

    card, names = program_of(prompted.torch, "embedder")
    for input_type in ("query", "document"):
        found = list(map(names[f"embed_{input_type}"], TEXTS))
        assert close(found, vectors(prompted.torch, input_type=input_type))
    [answer] = load_model("embedder").predict({"query": "dog"})
    assert answer["model_version"] in card and "library_name: sentence-transformers" in card
    _, names = program_of(reranker.torch, "reranker")
    [answer] = load_model(reranker.torch).predict([TEXTS[:2]])
    assert close(names["predict"](*TEXTS[:2])["prediction"], answer["prediction"])


def test_the_openai_client_gets_vectors_from_a_server_without_torch(prompted, tmp_path):
    wanted = vectors(prompted.int8)
    with serve_command(prompted.int8, tmp_path, CORPUSMILL_SERVE_TOKEN=TOKEN) as server:
        create = client_of(server.client, TOKEN).embeddings.create
        usual = {"model": "any", "input": TEXTS, "extra_body": {"input_type": "document"}}
        for more in ({}, {"encoding_format": "float"}, {"dimensions": 12, "user": "me"}):
            answer = create(**usual | more)
            assert close([each.embedding for each in answer.data], wanted)
        assert [each.index for each in answer.data] == list(range(len(TEXTS)))
        assert answer.runtime == "onnx-int8"
        one = create(**usual | {"input": TEXTS[0], "model": answer.model})
        # [CLS], the prompt's two words, the prefix, the text's two words and [SEP].
        assert close(one.data[0].embedding, wanted[0]) and one.usage.total_tokens == 7
        assert create(**usual | {"input": "dog " * 50}).data[0].truncated
        for change, status, words in (
            ({"extra_body": None}, 400, "input_type"),
            ({"input": [[5, 6]]}, 400, "token ids"),
            ({"input": [5, 6]}, 400, "token ids"),
            ({"input": []}, 400, "one or more"),
            ({"input": ["dog", " "]}, 400, "index 1"),
            ({"dimensions": 8}, 400, "12 dimensions"),
            ({"encoding_format": "int8"}, 400, "encoding_format"),
            ({"model": "sha256:000000000000"}, 404, answer.model),
            ({"model": "things@3"}, 404, answer.model),
            ({"input": ["dog"] * 1025}, 413, "1024 inputs"),
        ):
            with pytest.raises(openai.APIStatusError) as refusal:
                create(**usual | change)
            assert refusal.value.status_code == status and words in refusal.value.body["message"]
        with pytest.raises(openai.AuthenticationError) as refusal:
            client_of(server.client).embeddings.create(**usual)
        assert refusal.value.code == "invalid_api_key"
        server.client.headers["authorization"] = f"Bearer {TOKEN}"
        for path, described in server.client.get("/openapi.json").json()["paths"].items():
            if "post" in described:
                example = described["post"]["requestBody"]["content"]["application/json"]["example"]
                assert server.client.post(path, json=example).status_code == 200
        assert not server.imported() & {"torch", "bm25s", "pytrec_eval", "sentence_transformers"}


@pytest.fixture(scope="module")
def three_versions(prompted, module_home):
    """Versions of `things`, each with a prefix of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(module_home))
        registry = ModelRegistry("things", Store.from_environment())
        run = connect().create_run(experiment_id("things")).info.run_id
        for number, word in enumerate(("red", "green", "small"), start=1):
            folder = module_home / str(number)
            with edited_copy(prompted.torch, folder / "model") as config:
                config["corpora"]["things"]["transforms"][0]["options"]["tgt_prefix"] = word
            registry.add(Artifact.of(folder), run, "embedding", {}, None, None, {})


@pytest.fixture
def registry(three_versions, module_home, private_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    connect().set_registered_model_alias("things", "champion", "1")
    return ModelRegistry("things", Store.from_environment())


def test_a_client_keeps_its_version_when_the_alias_moves(registry, module_home, monkeypatch):
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.1)
    wanted = {f"things@{number}": vectors(module_home / f"{number}/model") for number in (1, 2, 3)}
    with serving("things@champion", other_versions=1) as server:

        def version_for(model):
            answer = client_of(server).embeddings.create(
                model=model, input=TEXTS, extra_body={"input_type": "document"}
            )
            assert close([each.embedding for each in answer.data], wanted[answer.model])
            return answer.model

        assert version_for("things@champion") == version_for("things@1") == "things@1"
        assert version_for("things") == "things@1"
        assert server.predict({"query": "dog"}).json()["version"] == 1
        for foreign in ("things@9", "things@staging", "others@1", str(module_home / "2/model")):
            with pytest.raises(openai.NotFoundError):
                version_for(foreign)

        connect().set_registered_model_alias("things", "champion", "2")
        until(lambda: version_for("things@champion") == "things@2")
        assert server.predict({"query": "dog"}).json()["version"] == 2
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(version_for, ["things@1"] * 3)) == {"things@1"}
        reply = server.predict({"query": "dog"}, model="things@1").json()
        assert (reply["version"], reply["predictions"][0]["model_version"]) == (1, "things@1")

        with pytest.raises(openai.InternalServerError, match="no room"):
            version_for("things@3")
        with monkeypatch.context() as patch:
            patch.setattr(versions, "_IDLE_SECONDS", 0)
            assert version_for("things@3") == "things@3"
        connect().set_model_version_tag("things", "3", ERASED, "2026-01-01")
        until(lambda: "erased" in server.predict({"query": "dog"}, model="things@3").text)
        assert version_for("things@1") == "things@1"
    assert len(list(module_home.glob("serving/*/"))) == 1

    with serving("things@1") as server:
        assert version_for("things") == "things@1"
        with pytest.raises(openai.NotFoundError, match="only the version things@1"):
            version_for("things@2")


def test_mlflow_and_the_command_name_the_type_and_the_version(registry, prompted, predict):
    mlflow.set_tracking_uri(tracking_uri())
    model, wanted = mlflow.pyfunc.load_model("models:/things@champion"), vectors(prompted.torch)
    assert close(model.predict(TEXTS, params={"input_type": "document"}), wanted)
    assert close(model.predict(pd.DataFrame({"document": TEXTS})), wanted)
    with pytest.raises(mlflow.MlflowException, match="input_type"):
        model.predict(pd.DataFrame({"text": TEXTS}))
    assert load_model("things@champion").predict({"query": "a"})[0]["model_version"] == "things@1"
    for flags in (["--json"], ["--output", "out.jsonl"]):
        printed = predict("things@champion", "--input-type", "query", *flags, stdin="dog").out
        assert json.loads(printed or Path("out.jsonl").read_text())["model_version"] == "things@1"
