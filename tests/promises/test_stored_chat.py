"""A stored chat model keeps its tools and its calls, and knows the rows that it trained on."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from corpusmill import load_model
from corpusmill.data.hashing import table_hashes
from corpusmill.models.layout import read_trained_on
from corpusmill.objectives.causal_lm import CausalLM

ARCHIVES = sorted(Path(__file__).with_name("samples").glob("chat-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def test_a_chat_model_answers_as_it_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    turns = [("user", "weather in Rome"), ("assistant", ""), ("tool", "sun")]
    rows = pa.table({"messages": [[{"role": role, "content": text} for role, text in turns]]})
    [learnt] = table_hashes(CausalLM.input_key(rows))
    for kind in ("tools", "preference"):
        kept = json.loads((tmp_path / kind / "answers.json").read_text())
        assert load_model(tmp_path / kind / "model").predict(kept["inputs"]) == kept["answers"]
        assert kept["answers"][0]["tool_calls"]
        assert learnt in read_trained_on(tmp_path / kind / "model")
