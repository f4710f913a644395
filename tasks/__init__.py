"""One Prefect task per step. They take a job and small JSON references, never data."""

from corpusmill.tasks.execution import Ref
from corpusmill.tasks.steps import (
    evaluate,
    evaluate_rival,
    export,
    finetune,
    ingest,
    publish,
    register,
    resolve,
    tokenizer,
    transform,
    vocab,
)

__all__ = [
    "Ref",
    "evaluate",
    "evaluate_rival",
    "export",
    "finetune",
    "ingest",
    "publish",
    "register",
    "resolve",
    "tokenizer",
    "transform",
    "vocab",
]
