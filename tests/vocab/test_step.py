import pyarrow.parquet as pq
import pytest

from corpusmill.recipe import parse_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.vocab import COUNTS_FILE
from corpusmill.utils.errors import InputError
from corpusmill.vocab.stored import load_vocab


@pytest.fixture
def count(tmp_path):
    (tmp_path / "a.csv").write_text("source,target\nb a b,x a\nc b,y\n")
    (tmp_path / "b.csv").write_text("source,target\na,x\n")
    (tmp_path / "valid.csv").write_text("source,target\nunseen,ungesehen\n")

    def run(transforms=(), **vocab):
        tagged = {"train": "b.csv", "transforms": [{"prefix": {"src_prefix": "<b>"}}]}
        recipe = {
            "name": "words",
            "task": "seq2seq",
            "data": {"a": {"train": "a.csv", "valid": "valid.csv"}, "b": tagged},
            "holdout": False,
            "transforms": list(transforms),
            "vocab": vocab,
        }
        return run_until(resolve_job(parse_recipe(recipe, tmp_path)), "vocab")["vocab"]

    return run


def test_training_words_are_counted_by_corpus_and_side(count):
    artifact = count(min_freq=2, specials=["<unk>"])
    assert [
        tuple(row.values()) for row in pq.read_table(artifact.folder / COUNTS_FILE).to_pylist()
    ] == [
        ("a", "source", "b", 3),
        ("a", "source", "a", 1),
        ("a", "source", "c", 1),
        ("a", "target", "a", 1),
        ("a", "target", "x", 1),
        ("a", "target", "y", 1),
        ("b", "source", "a", 1),
        ("b", "target", "x", 1),
    ]
    assert (artifact.folder / "source.vocab").read_text() == "b\t3\na\t2\n"
    report = artifact.read_json("report.json")
    assert report["source"] == {"words": 6, "distinct_words": 3, "vocabulary": 4}
    vocab = load_vocab(artifact)
    assert vocab.tokens == ["<unk>", "<b>", "a", "b", "x"]
    assert vocab.sides["target"].tokens == ["<unk>", "x"]


def test_a_shared_vocabulary_of_chosen_columns_with_specials_last(count):
    vocab = load_vocab(count(shared=True, columns=["target"], top_k=2, special_first=False))
    assert (vocab.tokens, vocab.sides) == (["x", "a", "<b>"], {})


def test_counting_sees_no_noise(count):
    noisy = count([{"tokendrop": {"tokendrop_temperature": 0}}])
    assert noisy.files == count().files


def test_words_from_a_file_whose_edits_are_seen(count, tmp_path):
    for words in (["z", "q"], ["q", "z"]):
        (tmp_path / "words").write_text("\n".join(["<unk>", *words, "<b>"]))
        vocab = load_vocab(count(file="words", specials=["<unk>"]))
        assert vocab.tokens == ["<unk>", "<b>", *words]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"columns": ["sorce"]}, "Did you mean 'source'"), ({"specials": ["c"]}, "also a word")],
)
def test_bad_settings(count, settings, message):
    with pytest.raises(InputError, match=message):
        count(**settings)
