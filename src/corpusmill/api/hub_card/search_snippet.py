"""A program that runs a search model with sentence-transformers, and answers as corpusmill does."""

import textwrap
from pathlib import Path

from corpusmill.api.hub_card.snippet_transforms import lines_for_input
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.own_code import exported_with_code

_EMBEDDING = """\
from sentence_transformers import SentenceTransformer

folder = "."  # This folder, or its name on the Hub.
model = SentenceTransformer(folder, model_kwargs={{"dtype": "float32"}}{trust})


def embed_query(query):
{query}    return model.encode_query(query)


def embed_document(document):
{document}    return model.encode_document(document)


print(model.similarity(embed_query("What is late?"), embed_document("The parcel is late.")))"""

_RERANKING = """\
from sentence_transformers import CrossEncoder

folder = "."  # This folder, or its name on the Hub.
model = CrossEncoder(folder, model_kwargs={{"dtype": "float32"}}{trust})


def predict(query, document):
{query}{document}    return {{"prediction": float(model.predict([(query, document)])[0])}}


print(predict("What is late?", "The parcel is late."))"""

SEARCH_PROGRAMS = {"embedding": _EMBEDDING, "reranking": _RERANKING}


def search_snippet(folder: Path, config: ExportConfig, corpus: str) -> str:
    def transforming(variable: str, side: str) -> str:
        lines = lines_for_input(config.corpora[corpus].transforms, [variable], side)
        return textwrap.indent("".join(f"{line}\n" for line in lines), "    ")

    query, document = transforming("query", "src"), transforming("document", "tgt")
    trust = ", trust_remote_code=True" if exported_with_code(folder) else ""
    program = SEARCH_PROGRAMS[config.task].format(query=query, document=document, trust=trust)
    return f"import re\n{program}" if "re.split(" in program else program
