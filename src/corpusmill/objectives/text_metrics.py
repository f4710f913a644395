"""chrF, BLEU and ROUGE."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from corpusmill.objectives.base import Case, Scorer

_ROUGE_NAMES = {"rouge1": "rouge1", "rouge2": "rouge2", "rouge_l": "rougeL"}


def scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    if metric in _ROUGE_NAMES:
        return _rouge_scorer(_ROUGE_NAMES[metric], cases)
    measure, counts = _count_with_sacrebleu(metric, cases)
    return lambda at: float(measure._compute_score_from_stats(counts[at].sum(0).tolist()).score)


def signatures(cases: Sequence[Case]) -> dict[str, str]:
    # A signature depends on the cases only through their numbers of references.
    few = list({len(case.reference): case for case in cases}.values())
    return {m: str(_count_with_sacrebleu(m, few)[0].get_signature()) for m in ("chrf", "bleu")}


def _count_with_sacrebleu(metric: str, cases: Sequence[Case]) -> tuple[Any, np.ndarray]:
    from sacrebleu import BLEU, CHRF

    predictions, references, _ = zip(*cases, strict=True)
    measure = CHRF() if metric == "chrf" else BLEU(force=True)
    streams: list[list[Any]] = [
        [pool[number] if number < len(pool) else None for pool in references]
        for number in range(max(map(len, references)))
    ]
    # Per-sentence counts add up, as in sacreBLEU's own bootstrap, which uses the same two calls.
    return measure, np.array(measure._extract_corpus_statistics(predictions, streams))


class _Words:
    """ROUGE's own tokenizer drops all but a to z and digits. On such text this one equals it."""

    def tokenize(self, text: str) -> list[str]:
        kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
        return "".join(kept).split()


def _rouge_scorer(name: str, cases: Sequence[Case]) -> Scorer:
    from rouge_score.rouge_scorer import RougeScorer

    measure = RougeScorer([name], tokenizer=_Words())
    scores = np.array(
        [measure.score_multi(c.reference, c.prediction)[name].fmeasure for c in cases]
    )
    return lambda at: float(scores[at].mean())
