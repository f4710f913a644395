"""Filters on languages that are written without spaces."""

import pytest
from transforms.running import pipe, table

ENGLISH = "The weather is very nice today, so we are going for a walk in the park."
TRANSLATIONS = {
    "Chinese": "今天天气很好，所以我们要去公园里散步，享受阳光。",
    "segmented Chinese": "今天 天气 很 好 ， 所以 我们 去 公园 散步 。",
    "Japanese": "今日はとても天気がいいので、私たちは公園へ散歩に行きます。",
    "Thai": "วันนี้อากาศดีมาก เราจึงจะไปเดินเล่นที่สวนสาธารณะ",
    "Lao": "ມື້ນີ້ອາກາດດີຫຼາຍ ພວກເຮົາຈຶ່ງຈະໄປຍ່າງຫຼິ້ນຢູ່ສວນສາທາລະນະ",
    "Khmer": "ថ្ងៃនេះអាកាសធាតុល្អណាស់ ដូច្នេះយើងទៅដើរលេងនៅសួនច្បារ។",
    "Burmese": "ဒီနေ့ရာသီဥတုအရမ်းကောင်းလို့ ကျွန်တော်တို့ပန်းခြံထဲမှာလမ်းလျှောက်ထွက်မယ်။",
    "Tibetan": "དེ་རིང་གནམ་གཤིས་ཧ་ཅང་ཡག་པོ་འདུག་པས་ང་ཚོ་གླིང་ཁར་འཆམ་འཆམ་དུ་འགྲོ།",
}
languages = pytest.mark.parametrize("text", TRANSLATIONS.values(), ids=TRANSLATIONS)


def dropped_for(entry, **columns):
    (statistics,) = pipe(entry).prepare(table(**columns)).statistics
    return sorted(statistics.keys() - {"dropped"}) or list(statistics)


@languages
def test_clean_keeps_ordinary_rows(text):
    assert dropped_for("clean", text=text) == []
    assert dropped_for("clean", source=ENGLISH, target=text) == []
    assert dropped_for("clean", source=text, target=ENGLISH) == []
    assert dropped_for("clean", source=TRANSLATIONS["Chinese"] + "！", target=text) == []


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Yes.", "是"),
        ("Thank you.", "谢谢。"),
        ("Good night", "잘 자"),
        ("Buy the iPhone 15", "买iPhone 15"),
    ],
)
def test_clean_keeps_short_rows(source, target):
    assert dropped_for("clean", source=source, target=target) == []


@languages
def test_clean_still_drops_junk(text):
    assert dropped_for("clean", source="Yes.", target=text * 2) == ["dropped_length_ratio"]
    assert dropped_for("clean", source=ENGLISH, target=text[:2]) == ["dropped_length_ratio"]
    assert dropped_for("clean", source=text, target=text) == ["dropped_copy"]
    assert dropped_for("clean", text=text + text[0] * 4) == ["dropped_same_char"]
    assert dropped_for("clean", text=text[:2] * 3) == ["dropped_same_word"]
    assert dropped_for("clean", text=text[:2] + "aGVsbG8" * 30) == ["dropped_word_length"]


@languages
def test_length_filters_count_the_words(text):
    assert dropped_for({"filtertooshort": {"src_seq_length": 5}}, text=text) == []
    assert dropped_for("filtertoolong", text=text * 8) == []
    assert dropped_for("filtertoolong", text=text.replace(" ", "") * 60) == ["dropped"]
