"""What `init` writes besides the roles: `columns.id` and `promote`."""

import pytest
from workshop import labelled_rows, write_csv

from corpusmill.steps.preview import preview

ROWS = [(f"T-{number}", *row) for number, row in enumerate(labelled_rows(40))]


def test_an_id_and_the_baseline(start, tmp_path):
    made = start(write_csv(tmp_path / "a.csv", ROWS, ("Ticket ID", "text", "label")))
    assert made.corpus.columns == {"id": "Ticket ID"}
    assert next(preview(made.recipe, "train"))["id"].startswith("T-")
    assert made.recipe.promote.beat_baseline


@pytest.mark.parametrize(("name", "ids"), [("customer_id", [1, 2] * 20), ("index", range(40))])
def test_what_identifies_no_row(start, tmp_path, name, ids):
    rows = [(each, *row[1:]) for each, row in zip(ids, ROWS, strict=True)]
    file = write_csv(tmp_path / "a.csv", rows, (name, "text", "label"))
    assert start(file).corpus.columns is None
    assert start(file, columns={"id": [name]}).corpus.columns == {"id": name}


def test_a_test_file_without_ids_is_still_used(start, tmp_path):
    write_csv(tmp_path / "test.csv", labelled_rows(10, seed=1))
    made = start(write_csv(tmp_path / "train.csv", ROWS, ("id", "text", "label")))
    assert made.corpus.test and made.corpus.columns is None


def test_a_readme_among_text_files_is_not_data(start, saved):
    for name in ("a", "Rain", "README"):
        file = saved(f"books/{name}.txt", f"This line is from {name}, and it is all there is.\n")
    made = start(file.parent)
    assert sorted(row["text"].split()[4] for row in made.preview()) == ["Rain,", "a,"]
    assert made.recipe.promote.beat_baseline is None
