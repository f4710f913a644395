"""Loading the vocabulary from the vocab step's artifact."""

from corpusmill.store import Artifact
from corpusmill.vocab.vocab import Vocab
from corpusmill.vocab.words import SIDES

LAYOUT = "vocab.json"
VOCAB_FILES = (LAYOUT, "shared.vocab", "source.vocab", "target.vocab")
"""The files that `load_vocab` reads. A side without words has no file."""


def load_vocab(artifact: Artifact) -> Vocab:
    """The vocabulary of both sides. Unless `vocab.shared` is set, it has each side's own too."""
    layout = artifact.read_json(LAYOUT)

    def load(name: str) -> Vocab:
        return Vocab.from_file(
            artifact.fetch(f"{name}.vocab"),
            specials=layout["specials"][name],
            special_first=layout["special_first"],
        )

    vocab = load("shared")
    if not layout["shared"]:
        vocab.sides = {side: load(side) for side in SIDES if side in layout["specials"]}
    return vocab
