"""What `predict` must not take for lines, and what must not be saved with a model."""

import io
import sys

import pytest
from workshop import classifier_recipe, job_of

from corpusmill import InputError
from corpusmill.cli.input_lines import read_lines
from corpusmill.inference.inputs import InputShape
from corpusmill.objectives import OBJECTIVES
from corpusmill.transforms.secrets import secret_options

PLUGIN = """\
from corpusmill.transforms import TextTransform


class Lookup(TextTransform):
    api_key: str = ""
    endpoint: str = ""
    token: str = ""
    headers: dict[str, str] = {}

    def change(self, text):
        return text
"""


def piped(text, monkeypatch, roles=("text",)):
    labels = {"kind": "single", "names": ["a", "b"], "separator": ",", "notation": "name"}
    objective = OBJECTIVES.find("text-classification")({"labels": labels, "classes": ["a", "b"]})
    shape = InputShape(objective, roles)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    return [line.record for line in read_lines(None, shape)]


@pytest.mark.parametrize(
    "table",
    [
        'id,message,queue\n1,"my dog, my cat",animal\n2,"my\nsaw",tool\n',
        '"Text";"Label"\n"my dog";"animal"\n',
        ",text\n0,my dog\n",
        "id\ttext\n1\tmy dog\n",
    ],
)
def test_a_piped_table_is_refused(table, monkeypatch):
    with pytest.raises(InputError, match="line 1: this is a table's header"):
        piped(table, monkeypatch)


@pytest.mark.parametrize(
    "texts",
    [
        ["call,text,email"],
        ["passport,id,visa", "my dog", "a saw,a drill,a spade"],
        ["text,", "call,"],
        ["call,text", "my dog, my cat", "well, no"],
    ],
)
def test_texts_with_commas_are_answered(texts, monkeypatch):
    assert piped("\n".join(texts), monkeypatch) == [{"text": text} for text in texts]


@pytest.mark.parametrize("text", ["text, call or write", "text", "red,green", "my id,please!"])
def test_a_sentence_is_no_header(text, monkeypatch):
    assert piped(f"{text}\nid,text\n", monkeypatch) == [{"text": text}, {"text": "id,text"}]


def test_a_pair_with_a_role_as_one_text_is_no_header(monkeypatch):
    pair = piped("text\tmessage\n", monkeypatch, ("text", "text_pair"))
    assert pair == [{"text": "text", "text_pair": "message"}]


def test_a_null_input_in_json_lines_is_empty(tmp_path):
    shape = InputShape(OBJECTIVES.find("masked-lm")({}), ["text"])
    file = tmp_path / "rows.jsonl"
    file.write_text('{"text": "dog"}\n{"text": null}\n{"body": "cat"}\n')
    lines = read_lines(file, shape)
    assert [next(lines).record, next(lines).record] == [{"text": "dog"}, {}]
    with pytest.raises(InputError, match="line 3"):
        next(lines)


@pytest.mark.parametrize(
    ("options", "secret"),
    [
        ({"api_key": "hunter2"}, "api_key"),
        ({"endpoint": "ftp://me:hunter2@host/"}, "endpoint"),
        ({"headers": {"Authorization": "Bearer hunter2"}}, "headers.Authorization"),
        ({"token": "<url>", "endpoint": "ftp://host:21/a@b"}, None),
    ],
)
def test_a_secret_option_is_refused_before_it_can_ship(options, secret, tmp_path, tiny_bert):
    (tmp_path / "looking_up.py").write_text(PLUGIN)
    recipe = classifier_recipe(tmp_path, tiny_bert, transforms=[{"looking_up:Lookup": options}])
    if secret is None:
        assert job_of(recipe)
        return
    with pytest.raises(InputError, match=f"'{secret}' of looking_up:Lookup") as refusal:
        job_of(recipe)
    assert "hunter2" not in str(refusal.value)


def test_the_options_of_a_transform_that_masks_or_translates_are_no_secrets():
    harmless = {
        "token": "abc123",
        "mask_token": "[MASK]",
        "key": "customer_id",
        "secret_words": ["hunter2"],
        "secret_token": "<secret>",
        "mask_password": "****",
        "api_key": "OPENAI_API_KEY",
        "patterns": [r"http://\S+:\S+@", "ftp://.+:.+@", "ftp://{user}:{password}@host"],
        "glossary": {"password": "mot de passe", "authorization": "Ermächtigung"},
    }
    assert list(secret_options(harmless)) == []
    secrets = {"password": "swordfish", "access_key": "AKIA0000", "db": {"password": "hunter2"}}
    assert list(secret_options(secrets)) == ["password", "access_key", "db.password"]
