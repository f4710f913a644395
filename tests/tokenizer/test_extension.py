import unicodedata

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from corpusmill.models.loading import lora_token_options, starting_model
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.merges import learn_merges

HEADS = {"t5": AutoModelForSeq2SeqLM, "bert": AutoModelForMaskedLM, "gpt2": AutoModelForCausalLM}
families = pytest.mark.parametrize("family", HEADS)


def ids(tokenizer, texts):
    return tokenizer(texts, add_special_tokens=False)["input_ids"]


def letters(text):
    return "".join(unicodedata.normalize("NFKC", text).split()).replace("\u200c", "")


@families
def test_extend_keeps_old_ids_and_leaves_nothing_unknown(family, base_folder, build, corpora):
    english, bengali = corpora["en"][:2000], corpora["bn"]
    base = AutoTokenizer.from_pretrained(base_folder(family))
    folder, tokenizer = build(english + bengali, base=base_folder(family), mode="extend")

    assert base.get_vocab().items() <= tokenizer.get_vocab().items()
    assert sorted(tokenizer.get_vocab().values()) == list(range(len(tokenizer)))
    assert ids(tokenizer, english) == ids(base, english)
    assert tokenizer("a", "b") == base("a", "b")
    rows = ids(tokenizer, bengali)
    assert not any(tokenizer.unk_token_id in row for row in rows)
    assert sum(map(len, rows)) < (0.9 if family == "gpt2" else 0.4) * len("".join(bengali))
    tokenizer.save_pretrained(folder / "again")
    assert ids(AutoTokenizer.from_pretrained(folder / "again"), bengali) == rows

    words = [word for line in bengali for word in line.split()]
    words = [w for w in words if all(unicodedata.category(c)[0] in "LM" for c in w)][::20]
    decoded = decode(tokenizer, ids(tokenizer, words))
    assert [unicodedata.normalize("NFC", w) for w in decoded] == list(map(letters, words))


@families
def test_size_caps_the_pieces_but_not_the_characters(family, base_folder, build, corpora):
    base = AutoTokenizer.from_pretrained(base_folder(family))
    _, tokenizer = build(corpora["bn"], base=base_folder(family), mode="extend", size=20)
    new = tokenizer.get_vocab().keys() - base.get_vocab().keys()
    assert 0 < sum(len(token.removeprefix("##")) > 1 for token in new) <= 20
    assert not any(tokenizer.unk_token_id in row for row in ids(tokenizer, corpora["bn"]))


def test_a_language_that_the_base_writes_well_is_not_split_anew(base_folder, build, corpora):
    texts = [*corpora["de"][:3000], *corpora["fr"][:3000], "Încarcă {name}"]
    base = AutoTokenizer.from_pretrained(base_folder("t5"))
    _, tokenizer = build(texts, base=base_folder("t5"), mode="extend")
    new = tokenizer.get_vocab().keys() - base.get_vocab().keys()
    assert {"{", "}"} <= new
    assert all(len(token) == 1 for token in new)
    for before, after in zip(ids(base, texts), ids(tokenizer, texts), strict=True):
        assert before == after or base.unk_token_id in before


def test_a_base_that_falls_back_to_bytes_gets_characters_and_merges(build, corpora):
    english, bengali = corpora["en"][:500], corpora["bn"][:1000]
    config = {"model_type": "llama"}
    options = {"mode": "replace", "type": "bpe", "byte_fallback": True, "size": 600}
    folder, base = build(english, task="causal-lm", config=config, **options)
    AutoConfig.for_model("llama").save_pretrained(folder)
    _, tokenizer = build(english + bengali, task="causal-lm", base=folder, mode="extend")
    assert ids(tokenizer, english) == ids(base, english)
    assert sum(map(len, ids(tokenizer, bengali))) < 0.2 * sum(map(len, ids(base, bengali)))
    assert decode(tokenizer, ids(tokenizer, bengali)) == decode(base, ids(base, bengali))


@families
def test_markers_are_single_tokens_that_decode_apart(family, base_folder, build):
    base, markers = base_folder(family), ["｟newline｠", "<Ticket>"]
    _, tokenizer = build(["one two"], base=base, specials=markers)
    row = tokenizer("<Ticket> one ｟newline｠ two")["input_ids"]
    assert {len(tokenizer) - 2, len(tokenizer) - 1} <= set(row)
    assert decode(tokenizer, [row]) == ["<Ticket> one ｟newline｠ two"]


def test_new_rows_start_from_the_pieces_that_they_replace(base_folder, build, corpora):
    base = AutoTokenizer.from_pretrained(base_folder("bert"))
    folder, tokenizer = build(corpora["bn"], base=base_folder("bert"), mode="extend")
    model, new_ids, _ = starting_model(
        AutoModelForMaskedLM, folder, base=base_folder("bert"), config=None
    )
    original = AutoModelForMaskedLM.from_pretrained(base_folder("bert"))

    assert new_ids == list(range(len(base), len(tokenizer)))
    (new,), parts = ids(tokenizer, "আমি"), ids(base, "আমি")
    assert len(parts) == 3
    for read in (lambda m: m.get_input_embeddings().weight, lambda m: m.cls.predictions.bias):
        assert torch.equal(read(model)[: len(base)], read(original))
        assert torch.allclose(read(model)[new], read(original)[parts].mean(0))


def test_t5s_spare_rows_go_to_new_tokens_that_start_apart(base_folder, build):
    folder, _ = build(["আম"], base=base_folder("t5"), mode="extend")
    model, new_ids, _ = starting_model(
        AutoModelForSeq2SeqLM, folder, base=base_folder("t5"), config=None
    )
    rows = model.shared.weight
    assert new_ids == [32100, 32101]
    assert len(rows) == model.config.vocab_size == 32102
    assert (rows[32100] - rows[32101]).norm() > (rows[100] - rows[101]).norm() / 4


@torch.no_grad()
def test_new_characters_do_not_unsettle_the_untuned_base(base_folder, build, corpora):
    base = base_folder("t5")
    folder, tokenizer = build(["< ` { } · Ä å ï Ş Ș ⌘"], base=base, mode="extend")
    torch.manual_seed(0)
    extended, *_ = starting_model(AutoModelForSeq2SeqLM, folder, base=base, config=None)
    sources = [f"translate English to German: {line}" for line in corpora["en"][:8]]
    batch = tokenizer(sources, text_target=corpora["de"][:8], padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    untouched = AutoModelForSeq2SeqLM.from_pretrained(base)
    assert extended(**batch).loss < 1.05 * untouched(**batch).loss


@pytest.fixture
def small_base(tmp_path, base_folder):
    """A real tokenizer on a model that is quick to train."""
    sizes = {
        "t5": {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_decoder_layers": 1},
        "gpt2": {"n_embd": 24, "n_layer": 1},
        "bert": {},
    }

    def save(family, tied):
        config = AutoConfig.from_pretrained(base_folder(family), **sizes[family])
        config.tie_word_embeddings = tied or family == "t5"
        HEADS[family].from_config(config).save_pretrained(tmp_path / "base")
        AutoTokenizer.from_pretrained(base_folder(family)).save_pretrained(tmp_path / "base")
        if family == "t5" and not tied:
            # As Flan-T5 loads: the config declares a tie, and the file holds another head.
            weights = load_file(tmp_path / "base" / "model.safetensors")
            weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"])
            save_file(weights, tmp_path / "base" / "model.safetensors", {"format": "pt"})
        return tmp_path / "base"

    return save


@families
@pytest.mark.parametrize("tied", [True, False])
def test_new_rows_train_under_lora_and_survive_the_merge(
    family, tied, small_base, build, corpora, tmp_path
):
    torch.manual_seed(0)
    base = small_base(family, tied)
    folder, tokenizer = build(corpora["bn"][:500], base=base, mode="extend")
    model, new_ids, _ = starting_model(HEADS[family], folder, base=base, config=None)

    def tables(model):
        layers = (model.get_input_embeddings(), model.get_output_embeddings())
        return [layer.weight.detach().clone() for layer in layers]

    before, old = tables(model), new_ids[0]
    for ours, theirs in zip(before, tables(HEADS[family].from_pretrained(base)), strict=True):
        assert torch.equal(ours[:old], theirs[:old])
    options = lora_token_options(model, new_ids)
    config = LoraConfig(target_modules="all-linear", fan_in_fan_out=family == "gpt2", **options)
    adapted = get_peft_model(model, config)
    batch = tokenizer(corpora["bn"][:4], padding=True, return_tensors="pt")
    batch["labels"] = batch["input_ids"]
    optimizer = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], lr=0.01)
    adapted(**batch).loss.backward()
    optimizer.step()
    expected = adapted.eval()(**batch).logits
    adapted.merge_and_unload().save_pretrained(tmp_path / "export")
    loaded = HEADS[family].from_pretrained(tmp_path / "export")

    assert torch.allclose(loaded(**batch).logits, expected, atol=1e-4)
    used = batch["input_ids"][batch["input_ids"] >= old]
    after = tables(loaded)
    assert torch.equal(*after) == tied
    for start, end in zip(before, after, strict=True):
        assert torch.equal(start[:old], end[:old])
        assert ((start[used] - end[used]).abs().amax(1) > 0.005).all()


def test_a_head_of_another_size_is_replaced(base_folder, build, tmp_path):
    folder, _ = build(["a"], base=base_folder("bert"))
    auto = AutoModelForSequenceClassification
    two, new_ids, _ = starting_model(auto, folder, base=base_folder("bert"), config=None)
    assert new_ids == []
    assert lora_token_options(two, new_ids) == {}
    two.half().save_pretrained(tmp_path)
    three, *_ = starting_model(
        auto, folder, base=tmp_path, config=None, id2label=dict(enumerate("abc"))
    )
    assert three.classifier.out_features == 3
    assert three.dtype == torch.float32


@given(st.lists(st.tuples(st.text("abXY", min_size=1, max_size=8), st.integers(1, 9)), max_size=8))
def test_every_merge_holds_a_foreign_token_and_is_learnt_once(words):
    merges = list(learn_merges([(list(word), weight) for word, weight in words], {"X", "Y"}, 1))
    assert len(set(merges)) == len(merges)
    assert all(set(left + right) & {"X", "Y"} for left, right in merges)
    whole = {left + right for left, right in merges} | {"X", "Y"}
    assert {word for word, _ in words if set(word) & {"X", "Y"}} <= whole
