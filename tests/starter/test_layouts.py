"""Which task and columns `init` finds in a file, and where it refuses to guess."""

import json
import shlex
import tarfile

import pytest

from corpusmill.cli.starting import wishes_of
from corpusmill.starter.column import Column
from corpusmill.utils.errors import InputError

CLASSIFY, TAG = "text-classification", "token-classification"
ASKED, SAID = {"role": "user", "content": "Sky colour?"}, {"role": "assistant", "content": "Blue."}
TAGGED = {"tokens": ["Mira", "sings"], "tags": ["B-PER", "O"]}


def table(header, *patterns, rows=24):
    """Rows that take the patterns in turn, with their number in place of N."""
    lines = [patterns[n % len(patterns)].replace("N", str(n + 10)) for n in range(rows)]
    return "\n".join(filter(None, [header, *lines])) + "\n"


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


LAYOUTS = {
    "sharegpt.json": (
        '[{"conversations": [{"from": "human", "value": "Sky colour?"},'
        ' {"from": "gpt", "value": "Blue."}]}]',
        "causal-lm",
        {"messages": [ASKED, SAID]},
    ),
    "trl.jsonl": (
        jsonl({"prompt": [ASKED], "completion": [SAID]}),
        "causal-lm",
        {"messages": [ASKED, SAID]},
    ),
    "alpaca.jsonl": (
        jsonl({"instruction": "Sky colour?", "output": "Blue.", "system": "Be brief."}),
        "causal-lm",
        {"messages": [{"role": "system", "content": "Be brief."}, ASKED, SAID]},
    ),
    "short-answers.csv": (
        table("instruction,input,output", "Rate it,Film N is good,pos", "Rate it,Dull film N,neg"),
        "causal-lm",
        {"source": "Rate it\n\nFilm 10 is good", "target": "pos"},
    ),
    "fasttext.txt": (
        "__label__bank __label__fraud card was stolen\n__label__post my parcel is late\n",
        CLASSIFY,
        {"text": "card was stolen", "label": ["bank", "fraud"]},
    ),
    "one-hot.csv": (
        table("id,comment_text,rude,spam", "N,Buy N now you fool,1,1", "N,Nice post N,0,0"),
        CLASSIFY,
        {"text": "Buy 10 now you fool", "label": ["rude", "spam"]},
    ),
    "semicolons.txt": (
        table("", "i feel great on day N;joy", "i feel let down on day N;anger"),
        CLASSIFY,
        {"text": "i feel great on day 10", "label": "joy"},
    ),
    "prose.txt": (
        table("", "On day N it rained, again", "On day N it snowed, too"),
        "causal-lm",
        {"text": "On day 10 it rained, again"},
    ),
    "word-rows.csv": (
        "Sentence #,Word,Tag\nSentence: 1,Mira,B-PER\n,sings,O\nSentence: 2,Rain,O\n,falls,O\n",
        TAG,
        TAGGED,
    ),
    "spacy.json": ('[["Mira sings", {"entities": [[0, 4, "PER"]]}]]', TAG, TAGGED),
    "conll.txt": ("Mira B_PER\nsings O\n\nRain O\nfalls O\n", TAG, TAGGED),
    "words.tsv": ('Mira\tB-PER\nsings\tO\n\n"\tO\nRain\tO\n"\tO\nfalls\tO\n', TAG, TAGGED),
    "words.csv": ("Mira,B-PER\nsings,O\n,\nRain,O\nfalls,O\n", TAG, TAGGED),
    "sentences.jsonl": (
        jsonl({"source": ["It rained.", "It stopped."], "target": ["Some rain.", "A shower."]}),
        "seq2seq",
        {"source": "It rained. It stopped.", "target": "Some rain."},
    ),
    "glossary.csv": (
        "id,source,target\n1,Good day,Guten Tag\n2,E-mail,E-Mail\n",
        "seq2seq",
        {"source": "Good day", "target": "Guten Tag"},
    ),
    "target-classes.csv": (
        table("source,target", "Film N is good,pos", "Dull film N,neg"),
        CLASSIFY,
        {"text": "Film 10 is good", "label": "pos"},
    ),
    "claims.csv": (
        table(
            "claim,evidence,label",
            "Dog N runs home.,We saw dog N at home.,yes",
            "It rained on day N.,Day N was quite dry.,no",
        ),
        CLASSIFY,
        {"text": "Dog 10 runs home.", "text_pair": "We saw dog 10 at home.", "label": "yes"},
    ),
    "duplicates.csv": (
        table(
            "qid1,question1,question2,same",
            "7,Where is box N?,Where did box N go?,1",
            "8,Who has box N?,Is box N very big?,0",
        ),
        CLASSIFY,
        {"text": "Where is box 10?", "text_pair": "Where did box 10 go?", "label": "1"},
    ),
    "tickets.csv": (
        table(
            "TicketID,Eingang,Von,Anliegen,Team",
            "7,2024-01-05,a@b.de,Karte N ist weg,Bank",
            "8,2024-01-06,c@d.de,Paket N ist weg,Post",
        ),
        CLASSIFY,
        {"text": "Karte 10 ist weg", "label": "Bank"},
    ),
    "survey.csv": (
        table(
            "What could we do better?,How do you feel?",
            "Open N hours a day,Happy",
            "Answer in N minutes,Cross",
        ),
        CLASSIFY,
        {"text": "Open 10 hours a day", "label": "Happy"},
    ),
    "form.csv": (
        table("Timestamp,What could we do better?", "2024-01-05 10:N,Open N hours a day"),
        "causal-lm",
        {"text": "Open 10 hours a day"},
    ),
    "indonesian.csv": (
        table("en,id", "I have N cats.,Saya punya N kucing."),
        "seq2seq",
        {"source": "I have 10 cats.", "target": "Saya punya 10 kucing."},
    ),
    "languages.csv": (
        "en,zh\nThree days late,快递3天才到\nBroke in two weeks,用了2周就坏了\n",
        "seq2seq",
        {"source": "Three days late", "target": "快递3天才到"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_recognized(start, saved, name):
    content, task, row = LAYOUTS[name]
    found = start(saved(name, content))
    assert (found.recipe.task, found.starter.rows[0], found.starter.left_out) == (task, row, [])
    assert found.starter.rows == found.preview()[:3]


@pytest.mark.parametrize(
    ("header", "text", "classes"),
    [
        ("内容,类别", "第N00天", ("物流", "质量问题")),
        ("本文,種類", "荷物がN日遅れました。", ("配送", "品質")),
        ("ข้อความ,ป้าย", "อาหารอร่อยมากร้านที่N", ("ดี", "แย่")),
        ("वाक्य,श्रेणी", "यह फ़िल्म N बार देखी", ("अच्छा", "बुरा")),
        ("نص,فئة", "وصل الطرد بعد N أيام", ("جيد", "سيء")),
    ],
)
def test_text_in_any_script(start, saved, header, text, classes):
    found = start(saved("a.csv", table(header, *(f"{text},{name}" for name in classes))))
    assert found.rows[0] == {"text": text.replace("N", "10"), "label": classes[0]}
    assert found.recipe.tokenizer.mode == "extend"


def test_the_numbers_of_sentences_are_not_their_words(start, saved):
    path = saved("a.csv", "1,Mira,B-PER\n1,sings,O\n2,Rain,O\n2,falls,O\n")
    assert start(path, columns={"sentence_id": ["0"]}).rows[0] == TAGGED


def test_a_folder_for_each_class(start, saved, tmp_path):
    for split in ("train", "test"):
        saved(f"films/{split}/neg/1.txt", f"Dull {split}.")
        saved(f"films/{split}/pos/1.txt", f"Lovely {split}.")
    found = start(tmp_path / "films")
    assert [tuple(row.values()) for row in found.preview()] == [
        ("Dull train.", "neg"),
        ("Lovely train.", "pos"),
    ]
    assert list(found.corpus.splits) == ["train", "test"]


def test_the_splits_of_an_archive(start, saved, tmp_path):
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        for split in ("train", "dev"):
            path = saved(f"{split}.csv", f"text,label\nGood {split},pos\nBad {split},neg\n")
            archive.add(path, f"films/{path.name}")
    found = start(tmp_path / "all.tar.gz")
    assert [row["text"] for row in found.preview()] == ["Good train", "Bad train"]
    assert list(found.corpus.splits) == ["train", "valid"]


def test_every_column_of_text_that_is_left_out_is_named(start, saved):
    records = [
        {
            "id": f"a-{n}",
            "text": f"Film {n} is good",
            "label": n % 2,
            "year": 2000 + n,
            "note": "seen twice" if n == 7 else str(n),
            "meta": {"about": f"The film {n}"},
            "thread": [["Was it good?", "It was."]],
        }
        for n in range(24)
    ]
    found = start(saved("a.jsonl", jsonl(*records)))
    assert found.starter.left_out == ["note", "meta.about", "thread"]
    assert "left out: note, meta.about, thread" in found.comments


@pytest.mark.parametrize(
    ("other", "values"),
    [("label_text", ("good", "bad")), ("asked", ["What did you think of the film today?"] * 2)],
)
def test_a_column_about_the_rows_is_not_their_text(start, saved, other, values):
    rows = (f"Film N is fine,{n},{value}" for n, value in enumerate(values))
    found = start(saved("a.csv", table(f"opinion,label,{other}", *rows)))
    assert (found.rows[0]["text"], found.starter.left_out) == ("Film 10 is fine", [other])


def test_later_records_of_a_list_are_named(start, saved):
    parts = [[{"text": f"Part {k} of story {n}"} for k in range(4)] for n in range(4)]
    records = ({"parts": each, "label": n % 2} for n, each in enumerate(parts))
    found = start(saved("a.jsonl", jsonl(*records)), ask=lambda question, choices: 0)
    assert found.starter.left_out == ["parts.2.text"]


@pytest.mark.parametrize(
    ("task", "roles", "unused"),
    [
        ("causal-lm", ["text"], ["source", "target", "system"]),
        ("causal-lm", ["source", "target"], ["text", "system"]),
        (CLASSIFY, ["text", "label"], ["text_pair"]),
        ("seq2seq", ["source", "target"], ["features"]),
    ],
)
def test_a_column_that_is_left_out_is_not_read_for_its_name(start, saved, task, roles, unused):
    records = [{name: f"The {name} {n}" for name in roles + unused} for n in range(2)]
    path = saved("a.jsonl", jsonl(*records))
    found = start(path, task=task, columns={role: [role] for role in roles})
    assert found.preview()[0] == {role: f"The {role} 0" for role in roles}
    assert found.starter.left_out == unused


def test_the_name_of_a_system_is_a_prompt_only_on_request(start, saved):
    path = saved("a.csv", table("question,answer,system", "Where is form N?,It is in tab N.,SAP"))
    found = start(path)
    assert (set(found.rows[0]), found.starter.left_out) == ({"source", "target"}, ["system"])
    found = start(path, columns={"system": ["system"]})
    assert found.rows[0]["messages"][0] == {"role": "system", "content": "SAP"}


def test_a_name_with_braces_is_not_joined_as_plain_text(start, saved):
    path = saved("a.csv", table("{title},body,label", "Film N,Good,pos", "Film N,Dull,neg"))
    with pytest.raises(InputError, match="braces"):
        start(path, columns={"text": ["{title}", "body"]})
    assert start(path, columns={"text": ["{title}"]}).rows[0]["text"] == "Film 10"


OPEN_QUESTIONS = {
    "two usual labels": (
        table("message,category,Ticket Priority", "Card N lost,bank,high", "Box N late,post,low"),
        {"text": "Card 10 lost", "label": "bank"},
    ),
    "a score beside classes": (
        table("Satz,Wert,Land", "Film N ist gut,4.N,DE", "Film N ist fad,1.N,AT"),
        {"text": "Film 10 ist gut", "label": "4.10"},
    ),
    "flags beside classes": (
        table("text,team,open,vip", "Card N is lost,bank,1,1", "Box N is late,post,0,0"),
        {"text": "Card 10 is lost", "label": ["open", "vip"]},
    ),
    "speakers": (
        table("speaker,message", "Ann,Where is box N?", "Bo,Box N is here."),
        {"text": "Where is box 10?", "label": "Ann"},
    ),
    "a name beside the text": (
        table("Kunde,Anliegen,Team", "Ann N,Karte N ist weg,Bank", "Bo N,Paket N ist weg,Post"),
        {"text": "Karte 10 ist weg", "label": "Bank"},
    ),
    "two labels": (
        table("text,team,urgency", "Card N is lost,bank,high", "Parcel N is late,post,low"),
        {"text": "Card 10 is lost", "label": "bank"},
    ),
    "two texts": (
        table("Frage,Antwort", "Wo ist Paket N?,Paket N ist hier."),
        {"source": "Wo ist Paket 10?", "target": "Paket 10 ist hier."},
    ),
    "scored pairs without a header": (
        table("", "4.5,Dog N runs.,Dog N is running.", "0.5,It rains on day N.,She sells N maps."),
        {"text": "Dog 10 runs.", "text_pair": "Dog 10 is running.", "label": "4.5"},
    ),
    "long classes": (
        table("Message,Reason", "Refund N,The customer wants money back", "N late,It did not come"),
        {"text": "Refund 10", "label": "The customer wants money back"},
    ),
    "metadata": (
        table("text,source", "River N rose.,wiki", "Mill N stood.,news"),
        {"text": "River 10 rose.", "label": "wiki"},
    ),
    "no labels yet": (table("text,label", "River N rose.,"), {"text": "River 10 rose."}),
}


@pytest.mark.parametrize("name", OPEN_QUESTIONS)
def test_an_open_question_stops_with_flags_that_settle_it(start, saved, name):
    content, first_row = OPEN_QUESTIONS[name]
    path = saved("a.csv", content)
    with pytest.raises(InputError, match="leave open what the model should learn") as stop:
        start(path)
    _, task, *flags = shlex.split(str(stop.value).splitlines()[1])
    columns = wishes_of(task, flags[1::2], None, ()).columns
    assert start(path, task=task, columns=columns).rows[0] == first_row
    assert start(path, ask=lambda question, choices: 0).rows[0] == first_row


def test_one_flag_may_be_enough(start, saved):
    path = saved("a.csv", OPEN_QUESTIONS["two labels"][0])
    found = start(path, columns={"label": ["urgency"]})
    assert (found.rows[0]["label"], found.starter.left_out) == ("high", ["team"])
    assert start(path, task="masked-lm").rows[0] == {"text": "Card 10 is lost"}


def test_another_text_keeps_the_task(start, saved):
    rows = ("Card N is lost,Call back on day N,bank", "Box N is late,Sent on day N,post")
    found = start(saved("a.csv", table("text,Notes,label", *rows)), columns={"text": ["notes"]})
    assert found.rows[0] == {"text": "Call back on day 10", "label": "bank"}


def test_a_file_for_two_tasks_names_the_other_or_asks(start, saved):
    rows = [{"text": "Mira sings", "intent": intent, **TAGGED} for intent in ("play", "book")]
    path = saved("a.jsonl", jsonl(*rows))
    assert f"also suits: --task {CLASSIFY}" in start(path).comments
    assert start(path, ask=lambda question, choices: 1).rows[0]["label"] == "play"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"chosen": "Human: Sky? Assistant: Blue.", "rejected": "Human: Sky? No."}, "no prompt"),
        ({"messages": [ASKED, SAID], "label": False}, "good or bad"),
        ({"prompt": "Sky colour?", "completion": "Red.", "label": False}, "good or bad"),
    ],
)
def test_rated_answers_are_not_all_learnt(start, saved, record, message):
    with pytest.raises(InputError, match=message):
        start(saved("a.jsonl", jsonl(record)))


def test_the_chosen_answers_can_be_learnt(start, saved):
    path = saved("a.jsonl", jsonl({"conversations": [ASKED], "chosen": SAID, "rejected": ASKED}))
    found = start(
        path, task="causal-lm", columns={"source": ["conversations"], "target": ["chosen"]}
    )
    assert (found.preview(), found.starter.left_out) == (
        [{"messages": [ASKED, SAID]}],
        ["rejected"],
    )


def test_flags_are_known_in_any_notation():
    assert Column("spam", 0, ["0E+00", "1.00E+00", "1.0"]).has_flags
    assert not Column("spam", 0, ["0E+00", "1E+01"]).has_flags
