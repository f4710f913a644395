"""A recipe with a format that runs in about a second."""

from workshop import translated_rows, write_csv, write_recipe


def untrained_recipe(folder, base, test_rows=12, **settings):
    rows = write_csv(folder / "test.csv", translated_rows(test_rows), ("source", "target"))
    defaults = {
        "task": "seq2seq",
        "data": {"pairs": {"test": rows}},
        "model": {"base": base},
        "train": False,
        "checks": {"max_unknown": None},
        "evaluate": {"max_new_tokens": 2},
        "export": "ctranslate2",
    }
    return write_recipe(folder, **defaults | settings)
