"""The language pair of a corpus."""

from corpusmill.config.settings import Settings


class Languages(Settings):
    """Language codes for multilingual models like mBART-50, and the pair to read from TMX files."""

    source: str
    """The code of the input language, such as `en_XX` for mBART-50 or `en` in a TMX file."""
    target: str
    """The code of the output language."""
