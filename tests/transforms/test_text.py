import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from transforms.running import S, T, pipe, prepared, table

from corpusmill.transforms.normalize import _tidy
from corpusmill.utils.errors import InputError


def limits(name, source, target):
    return {name: {"src_seq_length": source, "tgt_seq_length": target}}


@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        (limits("filtertoolong", 100, 100), 1),
        (limits("filtertoolong", 100, 2), 0),
        (limits("filtertoolong", 3, 4), 1),
        (limits("filtertoolong", 2, 4), 0),
        (limits("filtertooshort", 3, 4), 1),
        (limits("filtertooshort", 3, 5), 0),
    ],
)
def test_length_filters(entry, kept):
    assert prepared([entry], source=S, target=T) == {"source": [S] * kept, "target": [T] * kept}


def test_tokens_and_messages_are_measured_too():
    entries = [limits("filtertoolong", 2, 2)]
    assert prepared(entries, tokens=[["a", "b", "c"], ["d"]]) == {"tokens": [["d"]]}
    chats = [[{"role": "user", "content": text}] * 2 for text in ("a b", "c")]
    assert prepared(entries, messages=chats) == {"messages": chats[1:]}


def test_a_prefix_leads_its_side_and_is_its_only_special():
    entry = {"prefix": {"src_prefix": "｟_pf_src｠", "tgt_prefix": "｟_pf_tgt｠"}}
    expected = {"source": [f"｟_pf_src｠ {S}"], "target": [f"｟_pf_tgt｠ {T}"]}
    assert prepared([entry], source=S, target=T) == expected
    assert pipe(entry).specials() == {"source": ["｟_pf_src｠"], "target": ["｟_pf_tgt｠"]}


def test_only_markers_are_special():
    entries = [
        {"prefix": {"src_prefix": "to German: >>de<< <b>"}},
        {"suffix": {"src_suffix": "<a>"}},
    ]
    assert pipe(*entries).specials() == {"source": [">>de<<", "<b>", "<a>"], "target": []}
    found = prepared(entries, source=" x\ty", target=T)
    assert found == {"source": ["to German: >>de<< <b>  x\ty <a>"], "target": [T]}


@pytest.mark.parametrize(
    ("output", "plain"),
    [
        ("<de> Say Hallo end <z>", "Hallo"),
        ("Say Hallo end", "Hallo"),
        ("<de>Say Hallo end<z>", "Hallo"),
        ("Saying a legend", "Saying a legend"),
    ],
)
def test_target_affixes_are_removed(output, plain):
    chain = pipe({"prefix": {"tgt_prefix": "<de> Say"}}, {"suffix": {"tgt_suffix": "end <z>"}})
    assert chain.undo([output]) == [plain]


def test_a_prefix_leaves_a_context_alone():
    found = prepared([{"prefix": {"src_prefix": "Q:"}}], question="Who?", context="Ann")
    assert found == {"question": ["Q: Who?"], "context": ["Ann"]}


@pytest.mark.parametrize(
    ("text", "tidy"),
    [
        (" cafe\u0301\xa0 au\tlait\u2028", "café au lait"),
        ("\ufeffa\x00b\x0cc", "ab c"),
        ("if x:\r\n    y", "if x:\n    y"),
    ],
)
def test_normalize_tidies(text, tidy):
    result = pipe("normalize").prepare(table(source=[text, S], target=[T, T]))
    assert result.rows["source"].to_pylist() == [tidy, S]
    assert result.statistics == [{"changed": 1}]


def test_normalize_spares_correct_text():
    texts = ["„So“ – ½ x² ﬁ…", "می\u200cخواهم", "👩\u200d🔬", "你好，世界！", "\u200fשלום", None]
    assert prepared(["normalize"], target=texts) == {"target": texts}


@given(st.lists(st.text(st.characters(max_codepoint=0x2100)), min_size=1))
def test_normalize_skips_only_tidy_rows_and_settles_at_once(texts):
    once = prepared(["normalize"], text=texts)
    assert once == {"text": list(map(_tidy, texts))} == prepared(["normalize"], **once)


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({"src_lang": "en"}, "„Hi“, he said ( twice ) …", '"Hi," he said (twice) ...'),
        ({"src_lang": "en", "norm_quote_commas": False}, "„Hi“, he", '"Hi", he'),
        ({"src_lang": "de_DE"}, "1\xa0000", "1,000"),
        ({"src_lang": "en"}, "1\xa0000", "1.000"),
        ({"src_lang": "en", "norm_numbers": False}, "1\xa0000", "1 000"),
        ({"src_lang": "zh", "pre_replace_unicode_punct": True}, "好！", "好!"),
        ({"src_lang": "en", "post_remove_control_chars": True}, "a\u200db", "ab"),
        ({"tgt_lang": "en"}, "„Hi“", "„Hi“"),
    ],
)
def test_moses_rules_by_language(options, text, expected):
    assert prepared([{"normalize": options}], source=text) == {"source": [expected]}


def test_tokens_keep_their_places_and_messages_their_roles():
    entries = ["normalize", "lowercase"]
    found = prepared(entries, tokens=[["É", "\ufeff"], []], tags=[["B-X", "O"], []])
    assert found == {"tokens": [["é", "\ufeff"], []], "tags": [["B-X", "O"], []]}
    found = prepared(entries, messages=[[{"role": "User", "content": "A  B"}]])
    assert found == {"messages": [[{"role": "User", "content": "a b"}]]}


def test_lowercase_spares_markers():
    found = prepared([{"prefix": {"src_prefix": "<UI>"}}, "lowercase"], source="Open", target="AUF")
    assert found == {"source": ["<UI> open"], "target": ["auf"]}


@pytest.mark.parametrize(
    ("source", "rule", "on", "off"),
    [
        (T, "copy", {}, {"src_eq_tgt": False}),
        ("Helloooo world", "same_char", {}, {"same_char": False}),
        ("very very very good", "same_word", {}, {"same_word": False}),
        ("a b c d", "word_length", {}, {"avg_tok_min": 1}),
        ("abcdefghijk" * 4 + " yes", "word_length", {}, {"avg_tok_max": None}),
        ("one two " * 5, "length_ratio", {}, {"src_tgt_ratio": 2.2}),
        ("Hello мир", "script", {"scripts_ok": ["latin"]}, {"scripts_ok": ["Latin", "Cyrillic"]}),
        ("Hello мир", "script", {"scripts_nok": ["Cyrillic"]}, {"scripts_nok": ["Han"]}),
    ],
)
def test_each_cleaning_rule(source, rule, on, off):
    rows = table(source=[source, "10000 very very fine"], target=[T, T])
    result = pipe({"clean": on}).prepare(rows)
    assert result.rows == rows.slice(1)
    assert result.statistics == [{"dropped": 1, f"dropped_{rule}": 1}]
    assert pipe({"clean": off}).prepare(rows).rows == rows


def test_cleaning_by_language():
    pytest.importorskip("py3langid")
    texts = ["The weather is lovely this morning.", "Das Wetter ist heute Morgen sehr schön.", ""]
    assert prepared([{"clean": {"langid": ["DE"]}}], text=texts) == {"text": texts[1:2]}
    with pytest.raises(InputError, match=r"no language 'deu'.* de,"):
        prepared([{"clean": {"langid": ["deu"]}}], text=texts)


def test_an_unknown_script_is_refused():
    with pytest.raises(ValidationError, match="not a Unicode script"):
        pipe({"clean": {"scripts_ok": ["Klingon"]}})


def test_dedupe_marks_rows_that_agree_in_every_role():
    rows = table(text=["a", "A", "a"], label=["x", "x", "y"], _row=[1, 2, 3])
    hashes = pipe("lowercase", "dedupe").prepare(rows).rows["_dedupe_1"]
    assert hashes.type == pa.uint64()
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("options", "targets", "firsts"),
    [
        ({}, ["A | B B B", "C", "", "E | F"], [0, 2, 3, 4]),
        ({"max_context": 2}, ["A | B B B | C", "", "E | F"], [0, 3, 4]),
        ({"doc_length": 4}, ["A", "B B B", "C", "", "E | F"], [0, 1, 2, 3, 4]),
    ],
)
def test_docify_joins_neighbours(options, targets, firsts):
    rows = table(source=list("abcdef"), target=["A", "B B B", "C", "", "E", "F"], _row=range(6))
    chain = pipe({"docify": options})
    result = chain.prepare(rows)
    assert result.rows["target"].to_pylist() == [t.replace("|", "｟newline｠") for t in targets]
    assert result.rows["_row"].to_pylist() == firsts
    assert result.statistics == [{"merged": 6 - len(firsts)}]
    assert chain.infer(rows) == rows
