import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from corpusmill.cli.report import report_view
from corpusmill.report.content import Section, Table, visible
from corpusmill.report.rendering import as_html, as_markdown
from corpusmill.utils.errors import InputError

CLASSIFY = "text-classification"
MARKUP = "<img src=x> [red]*a*|$b$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)
        self.tags = {tag for tag, _ in self.elements}

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


def from_markdown(text):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(text))


def on_terminal(report):
    console = Console(width=80, color_system=None)
    with console.capture() as captured:
        console.print(report_view(report))
    return captured.get()


@given(st.text("ab1 w.\\`*_[]()<>#+-=!|~&;:\n\x1b\u202e", min_size=1).map(str.strip).filter(bool))
def test_any_text_stays_text(text):
    def content(shown):
        return "name", [visible(shown)], [Section("Title", shown, [Table("", ["A"], [[shown]])])]

    page = from_markdown(as_markdown(*content(text)))
    assert page.tags == from_markdown(as_markdown(*content("plain"))).tags
    assert page.texts.count(visible(text)) == 3


def test_markup_secrets_and_control_characters_reach_no_view(report, write):
    texts = ["fine", f"{MARKUP} \x1b[2J https://me:hunter2@host/x", f"{MARKUP} again and again"]
    rows = [{"text": text, "label": MARKUP} for text in texts]
    found = report(
        {"train": write("<b>.jsonl", map(json.dumps, rows))},
        name="[red]<i>\x1b",
        task=CLASSIFY,
        transforms=[{"filtertoolong": {"src_seq_length": 3}}],
    )
    with pytest.raises(InputError) as raised:
        found.enforce()
    for view in (found.html(), found.markdown(), on_terminal(found), str(raised.value)):
        assert "\x1b" not in view and "hunter2" not in view
    for page in (Page(found.html()), from_markdown(found.markdown())):
        assert not page.tags & {"img", "b", "i", "em", "a", "script", "link"}
        assert {MARKUP, "[red]<i>\\x1b", f"text: {MARKUP} again and again"} <= set(page.texts)
    assert "[red]<i>\\x1b" in on_terminal(found)


def test_warnings_are_escaped_on_the_page():
    page = Page(as_html("name", [MARKUP], []))
    assert MARKUP in page.texts and "img" not in page.tags


def test_every_row_read_is_accounted_for(report, pairs):
    sources = [f"row {n % 1500} {'long ' * (n % 4)}" if n % 50 else "" for n in range(4000)]
    transforms = [{"filtertoolong": {"src_seq_length": 4}}, "lowercase", "dedupe"]
    found = report({"train": pairs(sources)}, holdout={"max_rows": 20}, transforms=transforms)
    ((_, read, *kept, causes),) = found.overview()[0].rows
    assert len(causes) == 3
    assert read == 4000 == sum(kept) + sum(int(c.split()[0].replace(",", "")) for c in causes)


def test_label_bars_are_as_long_as_their_shares(report, write):
    rows = ["text,label", "a,common", "b,common", "c,common", "d,rare"]
    found = report({"train": write("rows.csv", rows)}, task=CLASSIFY)
    page = Page(found.html())
    common, rare = (float(a["width"]) for _, a in page.elements if a.get("height") == "6")
    assert common == pytest.approx(3 * rare)
    assert "| common | 3 (75.0%\\) |" in found.markdown()


@pytest.mark.parametrize("scores", [["0.5", "1.5", "4"], ["2.5", "2.5"]])
def test_scores_get_a_range_and_a_histogram(report, write, scores):
    rows = ["text,label", *(f"row {n},{score}" for n, score in enumerate(scores))]
    found = report({"train": write("rows.csv", rows)}, task=CLASSIFY)
    mean = sum(map(float, scores)) / len(scores)
    assert f"| train | {len(scores)} | {scores[0]} | {mean:g} | {scores[-1]} |" in found.markdown()
    assert "Rows by label" in found.html()


def test_ambiguous_labels_are_shown_as_they_stand(report, write):
    rows = ["text\tlabel", "one\ta", "two\ta,b"]
    assert "| a,b | 1 " in report({"train": write("rows.tsv", rows)}, task=CLASSIFY).markdown()


@pytest.mark.parametrize(
    ("task", "file", "role"),
    [
        ("token-classification", "wnut17/emerging.dev.conll", "tokens"),
        ("question-answering", "xquad/xquad.en.json", "context"),
        ("causal-lm", "travel-chat/travel-finetune.jsonl", "messages"),
    ],
)
def test_other_tasks_have_lengths_and_a_vocabulary(report, shared_data, task, file, role):
    found = report({"train": str(shared_data / file)}, task=task, until="vocab")
    assert {f"main: {role}, train", "Vocabulary"} <= set(Page(found.html()).texts)


@pytest.mark.parametrize("mode", ["keep", "extend"])
def test_the_terminal_shows_the_base_s_fit_and_that_of_a_changed_tokenizer(
    report, shared_data, mode
):
    options = {"format": "tsv", "header": False, "columns": {"source": 0, "target": 1}}
    try:
        found = report(
            {"train": str(shared_data / "tatoeba-eng-ben" / "ben.txt"), **options},
            name="everyday-sentences-from-tatoeba",
            model="google-t5/t5-small",
            tokenizer={"mode": mode, "size": 500},
            until="tokenizer",
        )
    except ConnectionError:
        pytest.skip("the base model cannot be downloaded")
    shown = on_terminal(found)
    assert "…" not in shown and "4,350" in shown
    assert ("the base's own" in shown) == (mode == "keep")
    base, ours = re.findall(r"([\d.]+)%(?: → <?([\d.]+)%)? +\d+\.\d+\s", shown)[-1]
    assert float(base) > 30 and (not ours if mode == "keep" else float(ours) < 1)
    assert {"base", "trained", "model"} <= set(Page(found.html()).texts)
