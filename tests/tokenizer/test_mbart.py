import json
import shutil

import pytest
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    M2M100Config,
    M2M100Tokenizer,
    MBart50Tokenizer,
    MBartConfig,
    MBartTokenizer,
    NllbTokenizer,
)
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from corpusmill.config.languages import Languages
from corpusmill.models.loading import starting_model
from corpusmill.tokenizer.encoding import (
    decode,
    encode_sources,
    encode_targets,
    generation_options,
    language_codes,
)
from corpusmill.tokenizer.export import export_sentencepiece
from corpusmill.tokenizer.layouts import mbart50
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.utils.errors import InputError

SIZES = {"d_model": 32, "max_position_embeddings": 64, "dropout": 0.0} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 64)]
}
MBART = {"model_type": "mbart", **SIZES}
TEST_IDS = [286, 47, 11, 171, 383]


def pair(source, target):
    return Languages(source=source, target=target)


EN_RO = pair("en_XX", "ro_RO")


@pytest.fixture
def toy(shared_data):
    return shared_data / "fixtures" / "test_sentencepiece.model"


def save_base(folder, tokenizer, config_class=MBartConfig):
    config = config_class(vocab_size=len(tokenizer) + 8, decoder_start_token_id=2, **SIZES)
    model = AutoModelForSeq2SeqLM.from_config(config)
    if config_class is MBartConfig:
        model.final_logits_bias.normal_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def published(toy, tmp_path):
    """A checkpoint with the files of the published ones."""
    shutil.copy(toy, tmp_path / "sentencepiece.bpe.model")
    return save_base(tmp_path / "base", MBart50Tokenizer.from_pretrained(tmp_path))


@pytest.fixture(params=["published", "ours"])
def tokenizer(request, build, toy, published):
    if request.param == "published":
        return build(["a"], base=published, pairs=[EN_RO])[1]
    return build(["a"], config=MBART, mode="replace", model=toy, pairs=[EN_RO])[1]


def test_the_layout(tokenizer):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "ar_AR", "sl_SI", "<mask>"]
    assert tokenizer.convert_tokens_to_ids(tokens) == [0, 1, 2, 3, 1001, 1052, 1053]
    assert len(tokenizer) == 1054
    assert tokenizer.tokenize("This is a test") == ["▁This", "▁is", "▁a", "▁t", "est"]
    assert tokenizer("This is a test")["input_ids"] == [1004, *TEST_IDS, 2]
    assert tokenizer("This is", "a test")["input_ids"] == [1004, *TEST_IDS, 2]
    unknowns = tokenizer("I was born in 92000, and this is falsé.", add_special_tokens=False)
    expected = "9 22 85 56 25 20 8 3 603 348 348 348 4 13 67 47 73 81 7 3 5"
    assert unknowns["input_ids"] == list(map(int, expected.split()))
    padded = tokenizer(["This is", "This"], padding=True)
    assert padded["input_ids"][1] == [1004, 286, 2, 1]
    assert padded["attention_mask"][1] == [1, 1, 1, 0]


def test_each_side_has_its_language_and_its_limit(tokenizer):
    texts = ["This is a test " * 20]
    assert encode_targets(tokenizer, texts, EN_RO, 4) == [[1020, 286, 47, 2]]
    assert encode_sources(tokenizer, texts, EN_RO, 10) == [[1004, *(TEST_IDS * 2)[:8], 2]]
    assert tokenizer("This")["input_ids"] == [1004, 286, 2]
    assert tokenizer(text_target="This")["input_ids"] == [1020, 286, 2]
    assert generation_options(tokenizer, pair("en_XX", "ar_AR")) == {"forced_bos_token_id": 1001}
    assert decode(tokenizer, [[2, 1020, *TEST_IDS, 3, 2, 1, -100]]) == ["This is a test<unk>"]
    assert tokenizer.decode([1020, *TEST_IDS, 2], skip_special_tokens=True) == "This is a test"


def test_the_published_ids_follow_from_250000_pieces(toy):
    proto = ModelProto.FromString(toy.read_bytes())
    for number in range(1000, 250_000):
        proto.pieces.add(piece=f"▁{number}", score=-1.0)
    tokenizer = mbart50(export_sentencepiece(SentencePieceProcessor(proto.SerializeToString())))
    ids = tokenizer.convert_tokens_to_ids(["ar_AR", "en_XX", "ro_RO", "mr_IN", "<mask>"])
    assert ids == [250001, 250004, 250020, 250038, 250053]
    assert len(tokenizer) == 250054
    assert encode_sources(tokenizer, [" 249999"], EN_RO, 9) == [[250004, 250000, 2]]


def test_the_published_sentences_on_xlm_rs_pieces_which_mbart_shares():
    try:
        file = hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    except LocalEntryNotFoundError:
        pytest.skip("xlm-roberta-base cannot be downloaded")
    processor = SentencePieceProcessor.from_file(file)
    texts = [" UN Chief Says There Is No Military Solution in Syria", "A test"]
    assert encode_sources(mbart50(export_sentencepiece(processor)), texts, EN_RO, 20) == [
        [250004, 8274, 127873, 25916, 7, 8622, 2071, 438, 67485, 53, 187895, 23, 51712, 2],
        [250004, 62, 3034, 2],
    ]


@pytest.mark.parametrize(
    ("mode", "languages", "message"),
    [
        ("keep", None, "data.corpus0.languages: This model needs to be told"),
        ("keep", pair("en_XX", "sq_AL"), "no language code 'sq_AL'"),
        ("extend", pair("en", "de"), "no language code 'en'. Did you mean 'en_XX'"),
        ("replace", pair("en_XX", "DE"), "no language code 'DE'. Did you mean 'de_DE'"),
    ],
)
def test_missing_and_unknown_codes_are_refused(build, published, mode, languages, message):
    with pytest.raises(InputError, match=message):
        build(["a"], base=published, mode=mode, pairs=[languages])


@pytest.mark.parametrize("mode", ["extend", "replace"])
def test_new_codes_are_added_and_the_bias_is_carried_over(build, published, mode):
    new = pair("sq_AL", "eu_ES")
    folder, tokenizer = build(["This is ë"], base=published, mode=mode, pairs=[new])
    model, new_ids, _ = starting_model(AutoModelForSeq2SeqLM, folder, base=published, config=None)
    source, target, german = tokenizer.convert_tokens_to_ids(["sq_AL", "eu_ES", "de_DE"])
    (row,) = encode_sources(tokenizer, ["This ë"], new, 20)
    assert row[0] == source
    assert {source, target} <= set(new_ids)
    assert decode(tokenizer, [row]) == ["This ë"]
    assert model.generate(torch.tensor([row]), max_new_tokens=3)[0, :2].tolist() == [2, target]
    original = AutoModelForSeq2SeqLM.from_pretrained(published)
    assert model.final_logits_bias[0, german] == original.final_logits_bias[0, 1003]
    assert torch.equal(model.lm_head.weight[german], original.lm_head.weight[1003])


@pytest.mark.parametrize("kind", ["unigram", "bpe", "word"])
def test_one_model_answers_in_the_language_asked_for(build, kind, tmp_path):
    answers = {pair("en_XX", "de_DE"): "ein Hund", pair("en_XX", "fr_XX"): "un chien"}
    texts = ["a dog", *answers.values()]
    folder, tokenizer = build(texts, config=MBART, mode="replace", type=kind, pairs=list(answers))
    torch.manual_seed(0)
    model, *_ = starting_model(AutoModelForSeq2SeqLM, folder, base=None, config=MBART)
    assert model.generation_config.forced_bos_token_id is None
    sources = torch.tensor([encode_sources(tokenizer, ["a dog"], p, 20)[0] for p in answers])
    rows = [encode_targets(tokenizer, [text], p, 20)[0] for p, text in answers.items()]
    labels = torch.tensor([row + [-100] * (20 - len(row)) for row in rows])
    shifted = model.prepare_decoder_input_ids_from_labels(labels)
    assert shifted[0].tolist() == [2, *rows[0], *[1] * (19 - len(rows[0]))]

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        model(input_ids=sources, labels=labels).loss.backward()
        optimizer.step()
    for saved in (model, tokenizer):
        saved.save_pretrained(tmp_path)
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for languages, answer in answers.items():
        options = generation_options(tokenizer, languages)
        output = model.generate(**tokenizer("a dog", return_tensors="pt"), **options)
        assert decode(tokenizer, output) == [answer]


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_with_one_direction_plain_transformers_needs_no_options(build, kind, tmp_path):
    pairs = [pair("de_DE", "fr_XX")]
    folder, tokenizer = build(["ein Hund"], config=MBART, mode="replace", type=kind, pairs=pairs)
    starting_model(AutoModelForSeq2SeqLM, folder, base=None, config=MBART)[0].save_pretrained(
        tmp_path
    )
    tokenizer.save_pretrained(tmp_path)
    inputs = AutoTokenizer.from_pretrained(tmp_path)("ein Hund", return_tensors="pt")
    output = AutoModelForSeq2SeqLM.from_pretrained(tmp_path).generate(**inputs, max_new_tokens=3)
    assert inputs["input_ids"][0, 0] == language_codes(tokenizer)["de_DE"]
    assert output[0, :2].tolist() == [2, language_codes(tokenizer)["fr_XX"]]


def m2m100(toy, folder):
    processor = SentencePieceProcessor.from_file(toy)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *map(processor.id_to_piece, range(3, 1000))]
    (folder / "vocab.json").write_text(json.dumps({p: n for n, p in enumerate(pieces)}))
    codes = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    tokenizer = M2M100Tokenizer(str(folder / "vocab.json"), str(toy))
    tokenizer.add_tokens(codes, special_tokens=True)
    return tokenizer, M2M100Config, pair("de", "fr")


def nllb(toy, folder):
    vocabulary = {p: n for n, p in enumerate(["<s>", "<pad>", "</s>", "<unk>", *"▁This"])}
    return NllbTokenizer(vocabulary), M2M100Config, pair("deu_Latn", "fra_Latn")


def mbart25(toy, folder):
    shutil.copy(toy, folder / "sentencepiece.bpe.model")
    return MBartTokenizer.from_pretrained(folder), MBartConfig, pair("de_DE", "fr_XX")


@pytest.mark.parametrize("family", [m2m100, nllb, mbart25])
def test_other_families_get_their_own_framing(family, toy, build, tmp_path):
    reference, config_class, languages = family(toy, tmp_path)
    base = save_base(tmp_path / "base", reference, config_class)
    folder, tokenizer = build(["This"], base=base, pairs=[languages])
    reference.src_lang, reference.tgt_lang = languages.source, languages.target
    expected = reference("This", text_target="This")
    assert encode_sources(tokenizer, ["This"], languages, 20) == [expected["input_ids"]]
    assert encode_targets(tokenizer, ["This"], languages, 20) == [expected["labels"]]
    assert decode(tokenizer, [expected["labels"]]) == ["This"]
    model, *_ = starting_model(AutoModelForSeq2SeqLM, folder, base=base, config=None)
    output = model.generate(**tokenizer("This", return_tensors="pt"), max_new_tokens=3)
    first = 0 if family is mbart25 else 1
    assert output[0, first] == language_codes(tokenizer)[languages.target]
