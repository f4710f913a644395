"""The rules for `data.NAME.generate` that need no model."""

from collections.abc import Iterator, Sequence

from corpusmill.objectives import Objective
from corpusmill.recipe.corpus import Corpus


def generate_errors(
    corpus: Corpus, task: type[Objective], transforms: Sequence[str], own_alias: str
) -> Iterator[str]:
    """`own_alias` is the NAME@ALIAS that a run of this recipe moves."""
    generate = corpus.generate
    assert generate
    roles = _roles_to_generate(task)
    if not roles:
        yield "Only seq2seq and text-classification take generated rows. Remove this key."
    elif generate.role not in roles:
        yield f"This task has no role '{generate.role}' to generate. Use {' or '.join(roles)}."
    if corpus.train is None:
        yield "It fills the rows of `train`, which this corpus lacks. Name its files there."
    elif set(corpus.train.aligned()) == {generate.role}:
        yield (
            f"`train` names only files for '{generate.role}', the role that is generated. Name the "
            "files that the model is to read, as in `train: FILE`."
        )
    if generate.role == "label" and generate.beams:
        yield "A classifier has no beams. Remove `beams`."
    if generate.role == "source" and "docify" in transforms:
        yield "`docify` would hide a held-out target inside a document. Remove it for this corpus."
    if generate.model == own_alias:
        name = own_alias.partition("@")[0]
        yield (
            f"Each promotion would change {own_alias}, and so the rows, and the next run would "
            f"train again on unchanged data. Name one version, such as {name}@1; `corpusmill "
            f"versions {name}` lists them."
        )


def _roles_to_generate(task: type[Objective]) -> tuple[str, ...]:
    if task.architecture == "encoder-decoder" and ("source", "target") in task.roles.forms:
        return "source", "target"
    return ("label",) if ("text", "label") in task.roles.forms else ()
