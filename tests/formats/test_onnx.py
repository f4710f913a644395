"""ONNX exports of every encoder task, against the torch exports that they were converted from."""

import json
import shutil
import subprocess
import sys
import threading
import weakref
from functools import cache
from itertools import product
from pathlib import Path

import onnx
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from workshop import labelled_rows

from corpusmill import InputError
from corpusmill.evaluation.formats import convert, onnx_graph
from corpusmill.evaluation.formats.to_onnx import check_convertible
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.predictor import Predictor
from corpusmill.models.quiet import without_loading_reports
from corpusmill.models.runtimes.onnx_runtime import Session
from corpusmill.objectives.common.entities import entities_in
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.store import write_json

SAMPLE = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
SHORT = [text for text, _ in labelled_rows(12)]
# The last ones fill the models' 32 positions, and exceed them.
TEXTS = [*SHORT, "", "dog", "the " * 29 + "dog", "the " * 30 + "dog", " ".join(SHORT)]
INPUTS = {
    "text-classification": TEXTS,
    "token-classification": TEXTS,
    "question-answering": [{"question": "is there a", "context": text} for text in TEXTS],
    "masked-lm": [*(text.replace(" ", " [MASK] ", 2) for text in TEXTS), "[MASK]"],
    "token-detection": TEXTS,
}
TASKS = list(INPUTS)
SMALL = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A function from a task to its export in torch, or in ONNX "float32" or "int8"."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(SAMPLE, folder, filter="data")

    @cache
    def export(task, kind="torch"):
        source = folder / "exports" / task / "model"
        if kind == "torch":
            return source
        convert(source, source.parent / kind, "onnx", int8=kind == "int8")
        return source.parent / kind

    return export


@pytest.fixture(scope="module")
def predictors(exports):
    return cache(lambda *key: Predictor(exports(*key)))


def assert_close(found, expected, tolerance):
    """Equal, except that numbers may differ by `tolerance`."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_close(list(found.items()), list(expected.items()), tolerance)
    elif isinstance(expected, list | tuple):
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance)
    else:
        assert found == expected


def scores_in(answer):
    if "candidates" in answer:
        return [each["score"] for mask in answer["candidates"] for each in mask]
    return answer.get("scores") or [answer.get("score", 0.0)]


@pytest.mark.parametrize("task", TASKS)
def test_float32_answers_as_torch_does(predictors, task):
    expected = predictors(task).predict(INPUTS[task])
    assert_close(predictors(task, "float32").predict(INPUTS[task]), expected, 1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_int8_answers_nearly_as_torch_does(predictors, task):
    inputs = INPUTS[task][: len(SHORT)]
    found, expected = predictors(task, "int8").predict(inputs), predictors(task).predict(inputs)
    assert found != predictors(task, "float32").predict(inputs)
    assert_close(list(map(scores_in, found)), list(map(scores_in, expected)), 0.02)
    if task != "masked-lm":  # This model's best tokens are almost tied.
        assert [each["prediction"] for each in found] == [each["prediction"] for each in expected]


@pytest.mark.parametrize("task", ["masked-lm", "token-detection"])
def test_losses_are_scored_as_in_torch(predictors, task):
    rows = pa.table({"text": TEXTS})
    expected = predictors(task).evaluate_rows(rows, "rows")
    assert_close(predictors(task, "float32").evaluate_rows(rows, "rows"), expected, 1e-4)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=10, deadline=None)
@given(batch=st.lists(st.integers(0, len(TEXTS) - 1), min_size=2, max_size=20))
def test_an_int8_answer_does_not_depend_on_its_batch(predictors, task, batch):
    predictor, inputs = predictors(task, "int8"), [INPUTS[task][n] for n in batch]
    alone = [predictor.predict([each])[0] for each in inputs]
    assert_close(predictor.predict(inputs), alone, 1e-6)


def test_only_an_input_that_was_cut_is_flagged(predictors):
    answers = predictors("text-classification", "int8").predict(TEXTS)
    assert [n for n, answer in enumerate(answers) if "truncated" in answer] == [15, 16]


def test_every_task_answers_without_torch_or_prefect(exports, predictors):
    program = """
import json, sys
from pathlib import Path
from corpusmill.inference.predictor import Predictor

answers = []
for folder, inputs in json.load(sys.stdin):
    predictor = Predictor(Path(folder))
    answers.append(predictor.predict(inputs))
    predictor.close()
print(json.dumps([answers, list(sys.modules)]))
"""
    asked = json.dumps([(str(exports(task, "int8")), INPUTS[task]) for task in TASKS])
    output = subprocess.check_output([sys.executable, "-c", program], input=asked, text=True)
    answers, modules = json.loads(output)
    assert answers == [predictors(task, "int8").predict(INPUTS[task]) for task in TASKS]
    assert not {"torch", "prefect", "mlflow", "sklearn", "scipy", "onnx"} & set(modules)


def new_classifier(exports, folder, family, kind="single", dtype=torch.float32, **options):
    """An export for text pairs, with random weights that are large enough to show any mistake."""
    shutil.copytree(exports("text-classification"), folder)
    names = [] if kind == "regression" else ["a", "b", "c"]
    card = json.loads((folder / "corpusmill/card.json").read_text())
    card["inputs"] = ["text", "text_pair"]
    card["facts"]["classes"] = names
    card["facts"]["labels"] |= {"kind": kind, "names": names}
    write_json(folder / "corpusmill/card.json", card)
    options |= {"vocab_size": 29, "num_hidden_layers": 2, "num_labels": len(names) or 1}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.3, **options)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        # 30 positions are no multiple of the step by which rows are padded.
        ("bert", "multi", {**SMALL, "max_position_embeddings": 30, "dtype": torch.bfloat16}),
        ("albert", "regression", SMALL),
        # It finds a row's last token by the pad id, and calls its limit `n_positions`.
        ("gpt2", "single", {"n_embd": 16, "n_head": 2, "n_positions": 22, "pad_token_id": 1}),
    ],
)
def test_each_kind_of_classifier_answers_pairs(exports, tmp_path, family, kind, options):
    export = new_classifier(exports, tmp_path / "torch", family, kind, **options)
    threshold = {"single": 0.0, "multi": -1.5}.get(kind)
    abstention = {"precision": 0.9, "threshold": threshold, "answered": 9, "right": 9}
    calibration = {"format": 1, "temperature": 2.0, "abstention": abstention}
    write_json(export / "corpusmill/calibration.json", calibration)
    convert(export, tmp_path / "onnx", "onnx", int8=False)

    pairs = [{"text": text, "text_pair": "my red saw"} for text in TEXTS]
    expected = Predictor(export).predict(pairs)
    assert_close(Predictor(tmp_path / "onnx").predict(pairs), expected, 1e-4)
    assert "truncated" in expected[-1]
    assert ("abstain" in expected[0]) == (kind != "regression")


def test_a_masked_model_computes_logits_only_at_its_masks(exports):
    ids = torch.full((2, 8), 7).numpy()
    inputs = {"input_ids": ids, "attention_mask": ids // 7, "positions": ids[0, :1]}
    graph = exports("masked-lm", "float32") / "model.onnx"
    assert Session(graph).run(inputs).shape == (1, 122)
    # Nothing selects from the logits after they are computed.
    operators = [node.op_type for node in onnx.load(graph).graph.node]
    assert "Gather" not in operators[len(operators) - operators[::-1].index("MatMul") :]


def test_int8_weights_cannot_overflow_without_vnni(exports):
    graph = onnx.load(exports("masked-lm", "int8") / "model.onnx").graph
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    products = [node for node in graph.node if node.op_type == "MatMulIntegerToFloat"]
    assert len(products) == 8
    assert all(2 * 255 * int(abs(weights[node.input[1]]).max()) < 2**15 for node in products)


def test_converting_is_quiet_and_repeatable_and_records_no_path(exports, tmp_path, capfd):
    first = (exports("text-classification", "int8") / "model.onnx").read_bytes()
    moved = shutil.copytree(exports("text-classification"), tmp_path / "moved")
    capfd.readouterr()
    convert(moved, tmp_path / "again", "onnx", int8=True)
    assert capfd.readouterr() == ("", "")
    assert (tmp_path / "again/model.onnx").read_bytes() == first
    assert b".py" not in first and b"site-packages" not in first
    assert [each.name for each in (tmp_path / "again").iterdir() if each.is_dir()] == ["corpusmill"]


def test_large_weights_go_into_a_file_of_their_own(exports, predictors, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MAX_INLINE_BYTES", 0)
    convert(exports("text-classification"), tmp_path / "onnx", "onnx", int8=False)
    moved = (tmp_path / "onnx").rename(tmp_path / "moved")
    assert (moved / "model.onnx.data").stat().st_size > 1000
    expected = predictors("text-classification").predict(TEXTS)
    assert_close(Predictor(moved).predict(TEXTS), expected, 1e-5)


def test_a_damaged_graph_is_named(exports, tmp_path):
    folder = shutil.copytree(exports("text-classification", "int8"), tmp_path / "onnx")
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cannot load .*model\.onnx"):
        Predictor(folder).predict(SHORT)


@pytest.fixture(scope="module")
def classifying(exports):
    return ExportConfig.read(exports("text-classification")).objective()


def test_a_config_is_tried_without_being_changed(classifying):
    config = transformers.AutoConfig.for_model("modernbert", **SMALL)
    before, random_state = config.to_dict(), torch.get_rng_state()
    check_convertible(classifying, config, int8=True)
    assert config.to_dict() == before and torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(("family", "cause"), [("fnet", "fft"), ("bart", "encoder-decoder")])
def test_a_family_that_cannot_be_converted_is_refused(classifying, family, cause, capfd):
    config = transformers.AutoConfig.for_model(family, hidden_size=16, intermediate_size=32)
    with pytest.raises(InputError, match=f"{cause}.*Remove onnx from `export.formats`"):
        check_convertible(classifying, config, int8=False)
    assert capfd.readouterr() == ("", "")


def test_a_model_whose_code_branches_on_the_length_is_refused(classifying, monkeypatch):
    from transformers.models.bert.modeling_bert import BertEmbeddings

    usual = BertEmbeddings.forward

    def forward(self, input_ids, **others):
        return usual(self, input_ids, **others) * (-1 if input_ids.shape[1] > 100 else 1)

    monkeypatch.setattr(BertEmbeddings, "forward", forward)
    with pytest.raises(InputError, match="for 512 tokens, its graph gives other logits"):
        check_convertible(classifying, transformers.BertConfig(**SMALL), int8=False)


def test_a_plug_in_task_is_refused_only_if_it_runs_the_model_itself(classifying):
    class OtherMetrics(TextClassification):
        metrics = ("f1",)

    class OwnAnswers(TextClassification):
        def predict(self, bundle, rows):
            return bundle.model.answer(rows)

    config = transformers.BertConfig(**SMALL)
    check_convertible(OtherMetrics(classifying.task_config), config, int8=False)
    with pytest.raises(InputError, match="OwnAnswers has its own `predict`"):
        check_convertible(OwnAnswers(classifying.task_config), config, int8=False)
    with pytest.raises(InputError, match="tasks that train an encoder"):
        check_convertible(Seq2Seq({}), config, int8=False)


def test_a_model_with_its_own_code_is_refused(exports, classifying, tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_TRUST_REMOTE_CODE", "1")
    export = shutil.copytree(exports("text-classification"), tmp_path / "torch")
    (export / "own.py").touch()
    config = json.loads((export / "config.json").read_text())
    write_json(export / "config.json", config | {"auto_map": {"AutoModel": "own.Model"}})
    config = transformers.AutoConfig.from_pretrained(export, trust_remote_code=True)
    with pytest.raises(InputError, match="Python code of its own"):
        check_convertible(classifying, config, int8=False)
    with pytest.raises(InputError, match="Python code of its own"):
        convert(export, tmp_path / "onnx", "onnx", int8=False)


@pytest.mark.parametrize("kind", ["torch", "int8"])
def test_closing_frees_the_model(exports, kind):
    predictor = Predictor(exports("masked-lm", kind))
    answers = predictor.predict(["a [MASK]"])
    runtime = predictor._bundle.runtime
    model = weakref.ref(runtime.model if kind == "torch" else runtime._sessions[""]._session)
    del runtime
    predictor.close()
    assert model() is None
    assert predictor.predict(["a [MASK]"]) == answers


def test_loading_silences_only_its_own_thread(caplog, monkeypatch):
    logger = transformers.logging.get_logger("transformers.modeling_utils")
    monkeypatch.setattr(transformers.logging.get_logger(), "propagate", True)
    with without_loading_reports():
        logger.warning("loading")
        other = threading.Thread(target=logger.warning, args=["answering"])
        other.start()
        other.join()
    logger.warning("afterwards")
    assert list(dict.fromkeys(caplog.messages)) == ["answering", "afterwards"]


def test_entities_are_read_as_seqeval_reads_them():
    from seqeval.metrics.sequence_labeling import get_entities

    tags = ["O", "B", "I", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in ("a", "b-c"))]
    for row in product(tags, repeat=3):
        expected = [(kind, first, last + 1) for kind, first, last in get_entities(list(row))]
        assert entities_in(row, prefixed=True) == expected, row
        bilou = [tag.replace("E-", "L-").replace("S-", "U-") for tag in row]
        assert entities_in(bilou, prefixed=True) == expected, bilou
