"""The language pair of a corpus."""

from corpusmill.config.settings import Settings


class Languages(Settings):
    """Language codes for mBART-50 and its kin, and the pair to take from a TMX file."""

    source: str
    """The code of the input language, such as `en_XX` for mBART-50 or `en` in a TMX file."""
    target: str
    """The code of the output language."""
