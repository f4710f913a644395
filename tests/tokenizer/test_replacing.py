import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from corpusmill.config.languages import Languages
from corpusmill.models.loading import starting_model
from corpusmill.tokenizer.encoding import encode_targets, generation_options, length_limit
from corpusmill.utils.errors import InputError

TEXTS = ["the dog is running", "the cat is jumping", "a dog, a cat"] * 5
ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1}


def framing(tokenizer, *texts):
    tokens = tokenizer.convert_ids_to_tokens(tokenizer(*texts)["input_ids"])
    return " ".join(tokens).replace("▁", "")


@pytest.mark.parametrize(
    ("family", "auto", "pair", "word"),
    [
        ("t5", AutoModelForSeq2SeqLM, "dog </s> cat </s>", "▁dog"),
        ("bert", AutoModelForMaskedLM, "[CLS] dog [SEP] cat [SEP]", "dog"),
        ("gpt2", AutoModelForCausalLM, "dog cat", "Ġdog"),
    ],
)
@pytest.mark.parametrize("kind", ["bpe", "word"])
def test_replace_carries_rows_and_special_ids_over(
    family, auto, pair, word, kind, base_folder, build, tmp_path
):
    base = base_folder(family)
    folder, tokenizer = build(TEXTS, base=base, mode="replace", type=kind)
    model, new_ids, _ = starting_model(auto, folder, base=base, config=None)
    for saved in (model, tokenizer):
        saved.save_pretrained(tmp_path)
    model, tokenizer = auto.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    old_model, old = auto.from_pretrained(base), AutoTokenizer.from_pretrained(base)

    assert framing(tokenizer, "dog", "cat") == pair
    assert new_ids == list(range(model.config.vocab_size)) == list(range(len(tokenizer)))
    same = {tokenizer.tokenize("dog")[0]: word}
    for role in ("pad_token", "eos_token", "cls_token", "mask_token"):
        same |= {getattr(tokenizer, role): getattr(old, role)} if getattr(old, role) else {}
    for ours, theirs in same.items():
        row = model.get_output_embeddings().weight[tokenizer.convert_tokens_to_ids(ours)]
        assert torch.equal(row, old_model.get_input_embeddings().weight[old.vocab[theirs]])
    assert model.config.pad_token_id == tokenizer.pad_token_id
    if family == "bert":
        assert tokenizer("dog", "cat")["token_type_ids"] == [0, 0, 0, 1, 1]
    else:
        assert model.generation_config.eos_token_id == tokenizer.eos_token_id
        assert model.config.eos_token_id == tokenizer.eos_token_id
    if family == "t5":
        assert model.generation_config.decoder_start_token_id == tokenizer.pad_token_id
        assert model.config.decoder_start_token_id == tokenizer.pad_token_id


def test_a_piece_inside_a_word_starts_from_the_bases_inner_piece(base_folder, build):
    base = base_folder("bert")
    folder, tokenizer = build(TEXTS, base=base, mode="replace", type="bpe")
    model, *_ = starting_model(AutoModelForMaskedLM, folder, base=base, config=None)
    old = AutoModelForMaskedLM.from_pretrained(base).get_input_embeddings().weight
    inner = AutoTokenizer.from_pretrained(base).vocab["##ing"]
    assert torch.equal(model.get_input_embeddings().weight[tokenizer.vocab["ing"]], old[inner])


def test_replace_keeps_a_chat_template_working(base_folder, build, tmp_path):
    chat = AutoTokenizer.from_pretrained(base_folder("gpt2"), eos_token="<|end|>")
    chat.add_tokens(["<|turn|>"], special_tokens=True)
    chat.pad_token = chat.eos_token
    chat.chat_template = "{% for m in messages %}<|turn|>{{ m.content }}<|end|>{% endfor %}"
    chat.save_pretrained(tmp_path)
    ids = {"vocab_size": len(chat), "eos_token_id": [chat.eos_token_id, chat.bos_token_id]}
    config = AutoConfig.for_model("llama", intermediate_size=16, **ENCODER, **ids)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)

    folder, tokenizer = build(TEXTS, task="causal-lm", base=tmp_path, mode="replace", type="bpe")
    model, *_ = starting_model(AutoModelForCausalLM, folder, base=tmp_path, config=None)
    text = tokenizer.apply_chat_template([{"role": "user", "content": "dog"}], tokenize=False)
    assert framing(tokenizer, text) == "<|turn|> dog <|end|>"
    ends = tokenizer.convert_ids_to_tokens(model.generation_config.eos_token_id)
    assert ends == ["<|end|>", "<|endoftext|>"]


def test_a_family_whose_loader_would_undo_the_tokenizer_is_refused(build):
    with pytest.raises(InputError, match="'qwen2' model in its own way"):
        build(TEXTS, task="causal-lm", config={"model_type": "qwen2"}, mode="replace")


@pytest.mark.parametrize("model_type", ["bert", "electra", "roberta", "distilbert"])
def test_a_new_encoder_takes_pairs_up_to_its_limit(model_type, build):
    config = {"model_type": model_type, **ENCODER, "max_position_embeddings": 16}
    task = "text-classification"
    folder, tokenizer = build(TEXTS, task=task, config=config, mode="replace", type="bpe")
    auto, labels = AutoModelForSequenceClassification, dict(enumerate("abc"))
    model, *_ = starting_model(auto, folder, base=None, config=config, id2label=labels)
    assert framing(tokenizer, "dog", "cat") == "<s> dog </s> cat </s>"
    assert tokenizer.mask_token_id == model.config.vocab_size - 1
    limit = length_limit(tokenizer, model.config, 100)
    assert limit == (14 if model_type == "roberta" else 16)
    options = {"truncation": True, "max_length": limit, "padding": True, "return_tensors": "pt"}
    assert model(**tokenizer(["dog " * 30, "a"], ["cat", "a"], **options)).logits.shape == (2, 3)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "t5", "d_model": 32, "d_ff": 32, "num_layers": 1, "num_decoder_layers": 1},
        {"model_type": "bart", **BART},
        {"model_type": "marian", **BART},
    ],
)
def test_a_new_seq2seq_model_starts_decoding_as_it_was_trained(config, build):
    ignored = Languages(source="en", target="de")
    folder, tokenizer = build(TEXTS, config=config, mode="replace", type="bpe", pairs=[ignored])
    model, *_ = starting_model(AutoModelForSeq2SeqLM, folder, base=None, config=config)
    labels = torch.tensor(encode_targets(tokenizer, ["dog"], ignored, 8))
    assert labels.tolist() == [[tokenizer.vocab["▁dog"], tokenizer.eos_token_id]]
    assert generation_options(tokenizer, ignored) == {}
    start = model.prepare_decoder_input_ids_from_labels(labels)[0, 0]
    assert model.generate(labels, max_new_tokens=2)[0, 0] == start
    assert model.generation_config.eos_token_id == tokenizer.eos_token_id


def test_a_new_gpt2_adds_no_token_of_its_own(build):
    config = {"model_type": "gpt2", "n_embd": 24, "n_layer": 1}
    folder, tokenizer = build(TEXTS, task="causal-lm", config=config, mode="replace", type="bpe")
    model, *_ = starting_model(AutoModelForCausalLM, folder, base=None, config=config)
    assert framing(tokenizer, "dog") == "dog"
    assert model.lm_head.out_features == len(tokenizer)
    assert model.generation_config.eos_token_id == tokenizer.eos_token_id


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mbrat"}, "Did you mean 'mbart'"),
        ({"model_type": "mbart", "d_modle": 8}, "Did you mean 'd_model'"),
        ({"model_type": "mbart", "d_model": "wide"}, "d_model"),
    ],
)
def test_a_bad_config_is_an_input_error(config, message, build):
    with pytest.raises(InputError, match=message):
        build(TEXTS, config=config, mode="replace")
