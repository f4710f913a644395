"""What `redact` finds, what it leaves, and what it does to the annotations of a row."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from corpusmill.corpora.converting.values import ANSWERS
from corpusmill.data.words import split_words
from corpusmill.transforms.base import parse_transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.transforms.redact.items import span_in_original
from corpusmill.transforms.redact.transform import Redact

REDACT = Redact()
FOUND = {
    "Write to 'jo.o'neil+x@mail.example.co.uk'.": "Write to '[EMAIL]'.",
    "请发到jo@example.cn谢谢": "请发到[EMAIL]谢谢",
    "mailto:jürgen@müller.de,b@c.org": "mailto:[EMAIL],[EMAIL]",
    "4111 1111 1111 1111 12/25 123": "[CARD] 12/25 123",
    "no 7 3782-822463-10005.": "no 7 [CARD].",
    "４１１１\u00a0１１１１\u00a0１１１１\u00a0１１１１": "[CARD]",
    "my card is 501864667909": "my card is [CARD]",
    "to DE89 3704 0044 0532 0130 00 from me": "to [IBAN] from me",
    "iban:gb82west12345698765432": "iban:[IBAN]",
    "BE68 5390 0754 7034 then": "[IBAN] then",
    "+44 (0)20 7946 0958 or (212) 555-0187 x12.": "[PHONE] or [PHONE].",
    "212-555-0187 212.555.0188": "[PHONE] [PHONE]",
    "030/12345678, 07911123456, 01.84.17.61.18": "[PHONE], [PHONE], [PHONE]",
    "0049 30 12345678 on 2024-01-05": "[PHONE] on 2024-01-05",
    "call me on 467 3395. 12 times": "call me on [PHONE]. 12 times",
    "from 203.0.113.7:8080, 10.0.0.1 and DNS 8.8.8.8.": "from [IP]:8080, [IP] and DNS [IP].",
    "ip:2001:db8::8a2e:370:7334 [fe80::1]": "ip:[IP] [[IP]]",
}
LEFT = [
    "on 2024-01-05 10:30:15, 05.01.2024 10 am, 01/02/2024 or 03-04-2024",
    "I called on 12.03.2024, and in 2019-2020",
    "$1,234,567.89, 1 020 794 609 EUR, 1.234.123.200 €, +1234567890.50, 0.4111111111111111",
    "order 4111111111111111, order no. 020 7946 0958, #2125550187, ORD-212-555-0187",
    "112-1234567-1234567, 2125550187, 1704448215123, ISBN 978-3-16-148410-0",
    "I called about order 12345678",
    "v1.2.3.4, version 3.120.0.1, 2.0.0.11, Chrome/120.0.0.0, 10.0.19041.1, 1.22.33.44.55",
    "4111 1111 1111 1112 and DE88 3704 0044 0532 0130 01x",
    "@jo, logo@2x.png, react@18.2.0, x[1::2], std::vector, 00:1a:2b:3c:4d:5e",
]


def pipe(*entries):
    return Pipe([parse_transform(entry, None) for entry in entries], "corpus")


@pytest.mark.parametrize("text", FOUND)
def test_items_become_markers(text):
    assert REDACT.redact_text(text) == FOUND[text]


@pytest.mark.parametrize("text", LEFT)
def test_other_numbers_stay(text):
    assert REDACT.redact_text(text) == text


PIECES = ["a@b.org", "4111111111111111", "(212) 555-0187", "+4930123456", "203.0.113.7", "fe80::1"]
PIECES += ["call", "order", "card", "4673395", "12", "x", *" .-@:/+$#", " ", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_second_run_changes_nothing(text):
    assert REDACT.find(REDACT.redact_text(text)) == []
    words, _ = REDACT.redact_words(split_words(text))
    assert REDACT.redact_words(words) == (words, [])


def test_regions_choose_the_national_numbers():
    text = "(11) 96123-4567"
    assert Redact(regions=["US"]).redact_text(text) == text
    assert Redact(regions="br").redact_text(text) == "[PHONE]"
    with pytest.raises(ValidationError, match="'UK' is no country's code"):
        Redact(regions=["UK"])


def test_every_role_with_text_is_redacted_and_counted():
    roles = ("text", "text_pair", "question", "context", "source", "target")
    turns = [[{"role": "user", "content": text}] for text in ("hi", "a@b.org")]
    rows = pa.table({role: ["hi", "a@b.org"] for role in roles} | {"messages": turns})
    result = pipe("redact").prepare(rows)
    assert repr(result.rows.to_pylist()) == repr(rows.to_pylist()).replace("a@b.org", "[EMAIL]")
    assert result.statistics == [{"changed": 1, "e-mail addresses": 7}]


def test_it_runs_first_wherever_it_is_listed():
    rows = pa.table({"text": ["call +44 20 7946 0958", "a@b.org is far too long"]})
    chain = pipe({"filtertoolong": {"src_seq_length": 2}}, "lowercase", "redact")
    result = chain.prepare(rows)
    assert result.rows.to_pydict() == {"text": ["call [phone]"]}
    assert result.dropped[0]["text"].to_pylist() == ["[EMAIL] is far too long"]
    assert chain.infer(rows)["text"][0].as_py() == "call [phone]"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["pay", "4111", "1111", "1111", "1111,", "Jo"], "pay [CARD] [CARD] [CARD] [CARD], Jo"),
        (split_words("to jo.li@ex.org. Thanks"), "to " + "[EMAIL] " * 7 + ". Thanks"),
        (split_words("at 203.0.113.7 now"), "at " + "[IP] " * 7 + "now"),
        (split_words("or +1 (212) 555-0187 now"), "or " + "[PHONE] " * 8 + "now"),
        (split_words("or 212-555-0187."), "or " + "[PHONE] " * 5 + "."),
    ],
)
def test_each_word_of_an_item_keeps_its_tag(words, expected):
    tags = [f"tag {number}" for number in range(len(words))]
    rows = pipe("redact").prepare(pa.table({"tokens": [words], "tags": [tags]})).rows
    assert rows.to_pylist() == [{"tokens": expected.split(), "tags": tags}]


def test_word_features_stay_aligned():
    rows = pa.table({"source": ["at +49 30 123456"], "features": [["P N N N", "at +49 30 123456"]]})
    [row] = pipe("redact", "filterfeats").prepare(rows).rows.to_pylist()
    assert row["features"] == ["P N N N", row["source"]] == ["P N N N", "at" + " [PHONE]" * 3]


@pytest.mark.parametrize(
    ("answer", "redacted", "restored"),
    [
        ("Ask ", "Ask ", "Ask "),
        ("Oslo", "Oslo", "Oslo"),
        (" or ", " or ", " or "),
        ("example", "[EMAIL]", "jo@example.org"),
        ("org or +44", "[EMAIL] or [PHONE]", "jo@example.org or +44 20 7946 0958"),
        ("0958 in", "[PHONE] in", "+44 20 7946 0958 in"),
    ],
)
def test_answers_move_with_the_context_and_back(answer, redacted, restored):
    context = "Ask jo@example.org or +44 20 7946 0958 in Oslo"
    answers = pa.array([[{"text": answer, "start": context.index(answer)}]], ANSWERS)
    rows = pa.table({"question": ["Who?"], "context": [context], "answers": answers})
    [row] = pipe("redact").prepare(rows).rows.to_pylist()
    start = row["context"].index(redacted)
    assert row["answers"] == [{"text": redacted, "start": start}]
    span = span_in_original((start, start + len(redacted)), REDACT.find(context))
    assert context[slice(*span)] == restored


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/reset?user=jo%40example.org&x=1", "/reset?user=[EMAIL]&x=1"),
        ("jo&#64;example.org", "[EMAIL]"),
        ("mail o\u2019brien@example.org", "mail [EMAIL]"),
        ("jo@2x.com sent logo@2x.png", "[EMAIL] sent logo@2x.png"),
        ("4111\t1111\t1111\t1111", "[CARD]"),
        ("4111\u200b1111\u200b1111\u200b1111", "[CARD]"),
    ],
)
def test_items_pasted_from_links_pages_and_documents(text, expected):
    assert Redact().redact_text(text) == expected
