"""An encoder's vectors follow its sentence-transformers files."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from corpusmill import InputError
from corpusmill.inference.embedding import embed, embed_whole
from corpusmill.models.sentence_encoder import SentenceEncoder, pool
from corpusmill.recipe.model_files import hub_files

TEXTS = ["the big old dog was here", "a cat"]
BY_HAND = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture
def folder(tmp_path, tiny_bert):
    return shutil.copytree(tiny_bert, tmp_path / "encoder")


def write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


def describe(folder, pooling, *later):
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    write(folder / "modules.json", modules)
    write(folder / "1_Pooling/config.json", pooling)


def load(folder):
    return SentenceEncoder.load(folder, torch.device("cpu"))


def states_of(folder, text):
    """The last hidden layer of one text, without padding."""
    inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].detach().numpy()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        (None, ["mean"]),
        ({"pooling_mode": "lasttoken"}, ["lasttoken"]),
        ({"pooling_mode": list(BY_HAND)[::-1]}, list(BY_HAND)[::-1]),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, ["cls"]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ["max", "mean"]),
    ],
)
def test_pooling_in_old_and_new_spellings(folder, pooling, modes):
    if pooling:
        describe(folder, pooling)
    states = [states_of(folder, text) for text in TEXTS]
    expected = [np.concatenate([BY_HAND[mode](each) for mode in modes]) for each in states]
    assert_close(embed(load(folder), TEXTS), expected)


@pytest.mark.parametrize("mode", BY_HAND)
def test_gradients_reach_the_tokens_and_not_the_padding(mode):
    hidden = torch.arange(6.0).reshape(1, 3, 2).requires_grad_()
    pool(hidden, torch.tensor([[1, 1, 0]]), mode).sum().backward()
    assert hidden.grad[0, :2].any()
    assert not hidden.grad[0, 2].any()


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_dense_and_normalize_as_in_labse(folder, file):
    describe(folder, {"pooling_mode_cls_token": True}, "Dense", "Normalize")
    activation = "torch.nn.modules.activation.Tanh"
    write(folder / "2_Dense/config.json", {"activation_function": activation})
    weight, bias = torch.randn(8, 32) / 10, torch.randn(8)
    save = torch.save if file.endswith(".bin") else save_file
    save({"linear.weight": weight, "linear.bias": bias}, folder / "2_Dense" / file)
    expected = np.tanh(weight.numpy() @ states_of(folder, TEXTS[0])[0] + bias.numpy())
    assert_close(embed(load(folder), TEXTS)[0], expected / np.linalg.norm(expected))
    present = [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")]
    assert hub_files(present, list, with_code=False) == sorted(present)


def test_the_length_limit_lowercasing_and_the_default_prompt(folder):
    cased = AutoTokenizer.from_pretrained(folder, do_lower_case=False)
    assert cased.tokenize("Dog") == ["[UNK]"]
    cased.save_pretrained(folder)
    describe(folder, {"pooling_mode": "mean", "include_prompt": False})
    write(folder / "sentence_bert_config.json", {"max_seq_length": 6, "do_lower_case": True})
    general = {"prompts": {"query": "my red "}, "default_prompt_name": "query"}
    write(folder / "config_sentence_transformers.json", general)
    expected = states_of(folder, "my red old dog")[3:].mean(0)
    assert_close(embed(load(folder), ["Old Dog was here"])[0], expected)


def test_only_a_long_text_is_embedded_in_parts(folder):
    encoder, first, second = load(folder), "dog " * 19 + ". ", "cat " * 20
    whole = embed_whole(encoder, ["", first + second, "a cat"])
    assert_close(whole[1], embed(encoder, [first, second]).mean(0))
    assert_close(whole[[0, 2]], embed(encoder, ["", "a cat"]))


def test_an_encoder_decoder_is_embedded_by_its_encoder(tiny_t5):
    assert embed(load(tiny_t5), TEXTS).shape == (2, 48)


@pytest.mark.parametrize(
    ("pooling", "later", "message"),
    [
        ({}, ["LSTM"], r"lists sentence_transformers\.models\.LSTM"),
        ({"pooling_mode": "median"}, [], "pooling mode 'median'"),
        ({}, ["Dense"], r"2_Dense/config\.json is missing"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(folder, pooling, later, message):
    describe(folder, pooling, *later)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_missing_weights_are_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", config | {"num_hidden_layers": 2})
    with pytest.raises(InputError, match=r"lack encoder\.layer\.1"):
        load(folder)


@pytest.mark.parametrize(
    ("files", "message"), [("tokenizer*", "no tokenizer files"), ("model*", "no weights")]
)
def test_a_partial_copy_is_refused(folder, files, message):
    for file in folder.glob(files):
        file.unlink()
    with pytest.raises(InputError, match=message):
        load(folder)


def test_a_damaged_list_of_modules_is_refused(folder):
    write(folder / "modules.json", [{"path": ""}])
    with pytest.raises(InputError, match="damaged"):
        load(folder)
