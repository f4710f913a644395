"""One module or package per task. None of them imports torch until it runs a model."""

from corpusmill.objectives.common.base import Objective
from corpusmill.utils.plugins import Registry

OBJECTIVES: Registry[Objective] = Registry(
    "task",
    Objective,  # type: ignore[type-abstract]
    {
        "text-classification": "corpusmill.objectives.text_classification:TextClassification",
        "seq2seq": "corpusmill.objectives.seq2seq:Seq2Seq",
        "token-classification": "corpusmill.objectives.token_classification:TokenClassification",
        "question-answering": "corpusmill.objectives.question_answering:QuestionAnswering",
        "masked-lm": "corpusmill.objectives.masked_lm:MaskedLM",
        "causal-lm": "corpusmill.objectives.causal_lm:CausalLM",
        "token-detection": "corpusmill.objectives.token_detection:TokenDetection",
        "embedding": "corpusmill.objectives.embedding:Embedding",
        "reranking": "corpusmill.objectives.reranking:Reranking",
        "preference": "corpusmill.objectives.preference:Preference",
    },
)

__all__ = ["OBJECTIVES", "Objective"]
