"""Which export format suits which task."""

from collections.abc import Iterator, Sequence

from corpusmill.config.exporting import FormatName
from corpusmill.objectives import Objective

_FORMAT_FOR = {"encoder": "onnx", "encoder-decoder": "ctranslate2"}


def format_errors(
    task: str, objective: type[Objective], formats: Sequence[FormatName], *, has_test_rows: bool
) -> Iterator[str]:
    """What the recipe alone shows. `steps/convertible.py` checks the model's architecture."""
    suitable = _FORMAT_FOR.get(objective.architecture)
    for name in formats:
        if suitable is None:
            yield f"export: A model for {task} runs only in torch. Remove this key."
        elif name != suitable:
            yield f"export.formats: {task} cannot be exported to {name}. Use {suitable}."
    if formats and not has_test_rows:
        yield (
            "export: A format ships only after it is scored, and there are no test rows. Give a "
            "corpus `test` files, or hold some rows out."
        )
