"""The cheap models that a run is shown beside."""

import csv
import random

import numpy as np
import pyarrow as pa
import pytest
from workshop import TOPICS, labelled_rows

from corpusmill.evaluation.baselines import frequent_tags, tfidf


def answers(train, test):
    """Each row is its texts and then its reference."""

    def inputs(rows):
        roles = ("text", "text_pair")[: len(rows[0]) - 1]
        return pa.table({role: [row[n] for row in rows] for n, role in enumerate(roles)})

    return tfidf.predict(inputs(train), [row[-1] for row in train], inputs(test))


def accuracy(train, test):
    return np.mean([said == row[-1] for said, row in zip(answers(train, test), test, strict=True)])


def test_it_is_a_strong_baseline_on_real_tickets_and_always_the_same(shared_data):
    def cards(split):
        with (shared_data / f"banking77/{split}.csv").open(encoding="utf-8") as file:
            return [row for row in list(csv.reader(file))[1:] if row[1].startswith("card_")]

    train, test = cards("train"), cards("test")
    assert accuracy(train, test) > 0.9
    assert answers(train, test) == answers(train, test)


def test_it_reads_a_script_without_spaces():
    draw, topics = random.Random(0), {"animal": ["小狗", "老虎"], "fruit": ["苹果", "香蕉"]}
    rows = [
        (
            "".join([*draw.sample("我的很大在这里有一个", 4), word, *draw.sample("了吗呢吧啊", 2)]),
            label,
        )
        for label, words in topics.items()
        for word in words * 20
    ]
    draw.shuffle(rows)
    assert accuracy(rows[:50], rows[50:]) == 1


def test_it_gives_several_labels_and_one_that_every_row_has():
    rows = [
        (t, sorted([label, "thing", *["red"] * ("red" in t)])) for t, label in labelled_rows(400)
    ]
    assert accuracy(rows[:300], rows[300:]) > 0.9


def test_it_tells_how_alike_a_pair_is_even_in_words_that_it_has_not_seen():
    draw = random.Random(0)

    def pair():
        words, shared = [f"{draw.getrandbits(32):x}" for _ in range(10)], draw.randint(0, 5)
        return " ".join(words[:5]), " ".join(words[5 - shared : 10 - shared]), float(shared)

    train, test = [pair() for _ in range(200)], [pair() for _ in range(50)]
    assert np.corrcoef(answers(train, test), [row[-1] for row in test])[0, 1] > 0.9


def test_too_many_classes_for_an_svm_get_the_nearest_mean(monkeypatch):
    monkeypatch.setattr(tfidf, "_MAX_SVM_VALUES", 1)
    rows = labelled_rows(400)
    assert accuracy(rows[:300], rows[300:]) > 0.9
    lists = [(text, [label]) for text, label in rows]
    assert accuracy(lists[:300], lists[300:]) > 0.9


@pytest.mark.parametrize("reference", ["only", ["only"], [], 2.5])
def test_empty_texts_and_a_single_label_are_no_error(reference):
    assert (
        answers([("", reference)] * 3, [("", None), (TOPICS["tool"][0], None)]) == [reference] * 2
    )


def test_a_word_gets_its_most_frequent_tag():
    train = pa.table({"tokens": [["May", "may", "Oslo"], ["May", "May"]]})
    test = pa.table({"tokens": [["May", "may", "OSLO", "new"]]})
    entities = [["B-PER", "O", "B-LOC"], ["B-PER", "O"]]
    assert frequent_tags.predict(train, entities, test) == [["B-PER", "O", "B-LOC", "O"]]
    parts = [["NOUN", "VERB", "NOUN"], ["NOUN", "NOUN"]]
    assert frequent_tags.predict(train, parts, test) == [["NOUN", "VERB", "NOUN", "NOUN"]]
