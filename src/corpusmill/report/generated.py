"""What the data report says about the rows that a model has filled."""

from collections.abc import Iterator

from corpusmill.report.content import Cell, Table, first_few, shortened
from corpusmill.report.stats import DataStats
from corpusmill.utils.errors import InputError


def generated_table(stats: DataStats) -> Table:
    rows: list[list[Cell]] = []
    for corpus, generate in stats.recipe.generated.items():
        counts = stats.corpora[corpus]
        scores = " / ".join(f"{score:.2f}" for score in counts["generated"]["scores"].values())
        kept = counts["splits"]["train"]["rows"]
        rows.append([corpus, generate.role, generate.model, kept, scores])
    headers = ["Corpus", "Role", "Model", "Train", "Score: 10% / median / 90%"]
    return Table("Model-labelled rows, which are never held out", headers, rows, range(3, 5))


def warnings(stats: DataStats, corpus: str) -> Iterator[str]:
    recipe = stats.recipe
    holds_out = any(map(recipe.held_out_fractions, recipe.data))
    has_no_test = recipe.holdout and not (holds_out or recipe.has_split("test"))
    if corpus in recipe.generated and has_no_test:
        yield (
            f"The rows of '{corpus}' are generated and never held out, so nothing can be scored or "
            "promoted. Give it `valid` and `test` files, or add a corpus that has answers."
        )
    if named := _new_classes(stats, corpus):
        yield (
            f"The model that labels '{corpus}' gives classes that no labelled row has: {named}. "
            "Rename or drop them with `labels.map`."
        )


def enforce(stats: DataStats) -> None:
    """Stop if the generated labels share no class with the others."""
    for corpus in stats.recipe.generated:
        named = _new_classes(stats, corpus)
        if named and not stats.corpora[corpus]["generated"]["shared_classes"]:
            raise InputError(
                f"data.{corpus}.generate: No labelled row has any of the model's classes: {named}. "
                "Rename them with `labels.map`, or name a model that was trained on these classes."
            )


def _new_classes(stats: DataStats, corpus: str) -> str:
    classes = stats.corpora[corpus].get("generated", {}).get("new_classes", ())
    return first_few([repr(shortened(name, 60)) for name in classes]) if classes else ""
