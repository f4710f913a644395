"""What a new model lacks that the champion has. Any such loss blocks a promotion.

Each function yields the reasons as sentences, in which `name` stands for the champion.
"""

from collections.abc import Collection, Iterator

from corpusmill.data.prepared import PreparedData
from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe import Recipe
from corpusmill.report.content import first_few, shortened, visible


def lost_classes(new: ExportConfig, champion: ExportConfig, name: str) -> Iterator[str]:
    if lost := new.objective().lost_classes(champion.objective()):
        shown = first_few([f"'{visible(shortened(each, 60))}'" for each in lost])
        yield (
            f"It lacks {'classes' if lost[1:] else 'a class'} that {name} has: {shown}. Check that "
            "the data is whole. To drop or merge a class on purpose, name it in `labels.map`."
        )


def renamed_classes(new: ExportConfig, champion: ExportConfig, name: str) -> Iterator[str]:
    """This is no loss. It tells the user that a rejection leaves the old class names live."""
    objective = new.objective()
    old = [each for each in champion.objective().classes() if objective.rename_class(each) != each]
    if old:
        shown = first_few([f"'{visible(shortened(each, 60))}'" for each in old])
        yield f"The comparison renames the answers of {name}, which in use still answers {shown}."


def lost_languages(new: ExportConfig, champion: ExportConfig, name: str) -> Iterator[str]:
    """A corpus that was removed from the recipe does not count: it was dropped on purpose."""
    pairs = [corpus.languages for corpus in new.corpora.values()]
    for corpus, before in champion.corpora.items():
        pair, now = before.languages, new.corpora.get(corpus)
        if pair and now and now.languages and pair not in pairs:
            yield (
                f"It lacks {pair.source} to {pair.target}, which {name} has in '{corpus}'. To "
                "drop these languages on purpose, remove that corpus or give it another name."
            )


def lost_corpora(
    recipe: Recipe, data: PreparedData, champion_corpora: Collection[str], name: str
) -> Iterator[str]:
    for corpus in champion_corpora:
        if recipe.train and corpus in recipe.data and not data.shards("train", corpus):
            yield (
                f"It trained on no row of '{corpus}', as {name} did. To drop that corpus on "
                "purpose, remove it from the recipe or give its test rows another name."
            )
