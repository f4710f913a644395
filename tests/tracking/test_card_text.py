"""Reading a model card back, from a description that may be cut and a file that may be wrong."""

import pytest
import yaml

from corpusmill.tracking.card_text import as_description, own_card, train_files
from corpusmill.tracking.version import Version


def card(digest, files, notes=0):
    def listed(*endings):
        names = [f"{number}.{ending}" for number in range(files) for ending in endings]
        return {"train": [{"file": name, "digest": digest * 64, "rows": 10} for name in names]}

    pairs = {"source": ["*.en"], "target": ["*.de"], "features": ["*.pos", "*.case"]}
    content = {
        "digest": digest,
        "scores": {"bleu": ord(digest)},
        "data": {"table": listed("csv"), "pairs": listed("en", "de", "pos", "case")},
        "settings": {
            "data": {"table": {"train": {"path": ["*.csv"]}}, "pairs": {"train": pairs}},
            "notes": ["a long setting"] * notes,
        },
    }
    return yaml.safe_dump(content, sort_keys=False)


def restored(own, in_folder):
    version = Version(1, {"corpusmill.digest": "a"}, description=as_description(own))
    return own_card(version, in_folder)


def test_line_aligned_files_count_their_rows_once():
    assert train_files(card("a", 1)) == {
        "table": {"0.csv": 10},
        "pairs": {"0.en + 0.de + 0.pos + 0.case": 10},
    }


@pytest.mark.parametrize("notes", [0, 500])
def test_an_overwritten_card_is_restored_whole(notes):
    assert restored(card("a", 2, notes), card("b", 3, notes)) == card("a", 2, notes)


def test_a_card_cut_among_its_files_never_gives_too_few_rows():
    for files in (6, 8, 9, 10, 30, 45):
        text = restored(card("a", files), card("b", files))
        assert yaml.safe_load(text)["scores"] == {"bleu": ord("a")}
        assert text == card("a", files) or "note" in yaml.safe_load(text)
        assert all(len(rows) == files for rows in train_files(text).values())
