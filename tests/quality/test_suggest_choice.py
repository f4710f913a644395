"""Which rows `suggest` chooses, on made-up outputs whose right answer is known."""

import numpy as np
import pytest

from corpusmill.api.suggest.choosing import Outputs, choose
from corpusmill.api.suggest.scope import in_scope_by_summary
from corpusmill.evaluation.input_summary.building import fit_centres
from corpusmill.evaluation.input_summary.stored import Distribution, Reference

WIDTH = 256


def pool(classes, sure=300, torn=60, foreign=700):
    """Rows of one class, rows between two, and rows on other topics, which have flat logits."""
    draw = np.random.default_rng(0)
    centres, topics = draw.normal(size=(classes, WIDTH)), draw.normal(size=(20, WIDTH))
    own = np.eye(classes)[np.arange(sure) % classes]
    first = np.arange(torn) % classes
    between = (np.eye(classes)[first] + np.eye(classes)[(first + 1) % classes]) / 2
    mixtures = np.vstack([own, between, np.zeros((foreign, classes))])
    vectors = mixtures @ centres
    vectors[sure + torn :] = topics[np.arange(foreign) % len(topics)]
    logits = 10 * mixtures + draw.normal(scale=0.2, size=mixtures.shape)
    kinds = np.repeat(["sure", "torn", "foreign"], [sure, torn, foreign])
    return Outputs(logits, vectors + draw.normal(scale=0.4, size=vectors.shape)), kinds


@pytest.mark.parametrize("classes", [4, 12])
def test_rows_between_classes_come_before_sure_and_foreign_ones(classes):
    outputs, kinds = pool(classes)
    lowest_scores = np.argsort(outputs.logits.max(1))[:10]
    assert set(kinds[lowest_scores]) == {"foreign"}
    assert set(kinds[choose(outputs, classes)]) == {"torn"}
    assert "foreign" not in kinds[choose(outputs, 100)]


def test_the_summary_finds_a_few_foreign_rows_and_none_where_there_are_none():
    outputs, kinds = pool(12, sure=1500, torn=150, foreign=60)
    own = np.random.default_rng(1).permutation(np.flatnonzero(kinds != "foreign"))
    train, valid, rest = np.split(own, 3)
    centres = fit_centres(outputs.vectors[train])
    distance = Distribution.of(centres.distances(outputs.vectors[valid]))
    reference = Reference(split="valid", inputs=len(valid), length=distance, distance=distance)
    assert in_scope_by_summary(outputs.vectors[rest], centres, reference) is None

    rows = np.append(rest, np.flatnonzero(kinds == "foreign"))
    mixed = Outputs(outputs.logits[rows], outputs.vectors[rows])
    in_scope = in_scope_by_summary(mixed.vectors, centres, reference)
    assert 0.7 < in_scope.mean() < 0.9
    chosen = kinds[rows][choose(mixed, len(rows), in_scope)]
    assert len(chosen) == len(rows) and "foreign" not in chosen[:400] and chosen[0] == "torn"


def test_a_multi_label_row_is_uncertain_at_its_class_threshold():
    logits = np.array([[0.0, -9.0], [-9.0, -2.2], [9.0, -9.0], [-9.0, -9.0]])
    assert choose(Outputs(logits, np.eye(4), np.array([0.9, 0.1])), 1) == [1]


def test_near_copies_do_not_fill_the_choice():
    draw = np.random.default_rng(0)
    vectors = draw.normal(size=(80, WIDTH))
    vectors[:20] = vectors[0] + draw.normal(scale=0.01, size=(20, WIDTH))
    logits = np.column_stack([np.linspace(0, 5, 80), np.zeros(80)])
    assert [row for row in choose(Outputs(logits, vectors), 10) if row < 20] == [0]


def test_many_form_letters_do_not_put_the_other_rows_out_of_scope():
    outputs, kinds = pool(12, foreign=0)
    logits = np.vstack([outputs.logits, np.tile(3 * outputs.logits[0], (200, 1))])
    letters = outputs.vectors[0] + np.random.default_rng(1).normal(scale=0.01, size=(200, WIDTH))
    chosen = choose(Outputs(logits, np.vstack([outputs.vectors, letters])), 12)
    assert max(chosen) < len(kinds)
    assert len(set(logits[chosen].argmax(1))) >= 6
    assert set(kinds[chosen[:4]]) == {"torn"}


def test_rows_that_the_model_cannot_tell_apart_are_each_chosen_once():
    outputs = Outputs(np.zeros((150, 12)), np.ones((150, WIDTH), np.float32))
    assert sorted(choose(outputs, 200)) == list(range(150))
