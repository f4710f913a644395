"""Choosing the reader for a data source."""

from corpusmill.corpora.formats.beir import BeirReader
from corpusmill.corpora.formats.fasttext import is_fasttext
from corpusmill.corpora.formats.text import AlignedReader, plain_text_roles
from corpusmill.corpora.opening.signatures import refuse_json_or_xml, refuse_markup_table
from corpusmill.corpora.reader import READERS, Reader, Request
from corpusmill.corpora.sources import DataSource
from corpusmill.corpora.sql.result import ResultReader
from corpusmill.utils.errors import InputError

_PROSE = ("txt", "tex", "md", "markdown", "mdx", "rmd", "qmd")


def reader_for(source: DataSource, request: Request) -> Reader:
    if source.roles:
        files = zip(source.roles, source.files, strict=True)
        return AlignedReader([each for each in files if each[0] != source.generated], request)
    if source.result:
        return ResultReader(source.files[0], request)
    if source.is_beir:
        return BeirReader(source.files, request)
    name = source.options.format or _format_for_task(source, request)
    return READERS.find(name)(source.files[0], request)


def _format_for_task(source: DataSource, request: Request) -> str:
    """The format of a file whose extension names none."""
    file, options, roles = source.files[0], source.options, request.roles
    has_table_options = options.columns or options.delimiter or options.header
    is_plain_text = plain_text_roles(roles) and not has_table_options
    # A language model may well learn from Markdown or LaTeX, even if it starts with a table.
    if not (is_plain_text and file.extension in _PROSE):
        refuse_markup_table(file, options.encoding)
    if not is_plain_text:
        refuse_json_or_xml(file, options.encoding)
    if "tokens" in roles.allowed and not {"spans", "sentence_id"} & set(options.columns or ()):
        return "conll"
    if is_plain_text:
        if source.is_one_of_archive and plain_text_roles(roles) == ("source", "target"):
            raise InputError.at(
                file,
                None,
                "this is one of several text files in its archive. If they are line-aligned, name "
                "one as `source` and one as `target`, in this form. To use each line as both, set "
                "`format: text`.",
            )
        return "text"
    if "label" in roles.allowed and not has_table_options and is_fasttext(file, options.encoding):
        return "fasttext"
    return "tsv"


def format_hint(source: DataSource) -> str:
    """What to add to the message that a column is missing."""
    if source.roles or source.options.format:
        return ""
    hint = " Its extension names no format, so `format` may be needed."
    if source.folder:
        hint += " If each file is one text and its folder is the class, set `format: document`."
    return hint
