"""chrF, BLEU and ROUGE, in any script."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from corpusmill.objectives.common import scripts
from corpusmill.objectives.common.scoring import CORPUS, LANGUAGE, Case, Scorer, mean

_ROUGE_NAMES = {"rouge1": "rouge1", "rouge2": "rouge2", "rouge_l": "rougeL"}
_WORDS, _CHINESE, _CHARACTERS = "13a", "zh", "char"
# sacreBLEU's tokenizers by ISO 639-1 and 639-3 code. Its own for Japanese would need MeCab.
_TOKENIZER_OF_LANGUAGE = {
    **dict.fromkeys(["zh", "zho", "cmn", "yue", "wuu", "lzh"], _CHINESE),
    **dict.fromkeys(["ja", "jpn", "th", "tha", "lo", "lao", "km", "khm"], _CHARACTERS),
    **dict.fromkeys(["my", "mya", "shn", "bo", "bod", "dz", "dzo"], _CHARACTERS),
}
# Chinese needs about a third of the letters that English does, so this is a text half in each.
_UNSPACED_FRACTION = 0.25
_CHINESE_FRACTION = 0.9
_HAN = regex.compile(r"\p{Han}")


def scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    if metric in _ROUGE_NAMES:
        return _rouge_scorer(_ROUGE_NAMES[metric], cases)
    from sacrebleu import BLEU, CHRF
    from sacrebleu.metrics.bleu import MAX_NGRAM_ORDER

    measure: Any
    if metric == "chrf":
        measure = CHRF()
        counts = _counts(measure, cases)
    else:
        names = np.array(_bleu_tokenizers(cases))
        measure = BLEU(force=True)
        counts = np.zeros((len(cases), 2 + 2 * MAX_NGRAM_ORDER), np.int64)
        for name in np.unique(names).tolist():
            positions = np.flatnonzero(names == name)
            some = [cases[position] for position in positions.tolist()]
            counts[positions] = _counts(BLEU(force=True, tokenize=name), some)
    return lambda at: float(measure._compute_score_from_stats(counts[at].sum(0).tolist()).score)


def signatures(cases: Sequence[Case]) -> dict[str, str]:
    """sacreBLEU's signatures. BLEU's names every tokenizer that was used, as in `tok:13a+zh`."""
    from sacrebleu import BLEU, CHRF

    measures: dict[str, Any] = {"chrf": CHRF(), "bleu": BLEU(force=True)}
    # A signature needs the numbers of references, which sacreBLEU notes as it counts.
    few = list({len(case.reference): case for case in cases}.values())
    for measure in measures.values():
        _counts(measure, few)
    found = {name: str(measure.get_signature()) for name, measure in measures.items()}
    tokenizers = "+".join(sorted(set(_bleu_tokenizers(cases))))
    return found | {"bleu": re.sub(r"tok:[^|]+", f"tok:{tokenizers}", found["bleu"])}


def _counts(measure: Any, cases: Sequence[Case]) -> np.ndarray:
    predictions, references, _ = zip(*cases, strict=True)
    streams: list[list[Any]] = [
        [pool[number] if number < len(pool) else None for pool in references]
        for number in range(max(map(len, references)))
    ]
    # Per-sentence counts add up, as in sacreBLEU's own bootstrap, which uses the same two calls.
    return np.array(measure._extract_corpus_statistics(predictions, streams))


def _bleu_tokenizers(cases: Sequence[Case]) -> list[str]:
    """Each case's BLEU tokenizer, by its target language or else by its corpus's script."""
    references = defaultdict(list)
    for case in cases:
        references[case.measures.get(CORPUS)].append(case.reference[0])
    of_corpus = {corpus: _by_script("".join(texts)) for corpus, texts in references.items()}
    names = []
    for case in cases:
        language = scripts.primary_language(case.measures.get(LANGUAGE))
        name = _TOKENIZER_OF_LANGUAGE.get(language or "") or of_corpus[case.measures.get(CORPUS)]
        # A corpus of several languages may have a few rows that need another tokenizer.
        if name != _CHARACTERS and not language:
            own = _by_script(case.reference[0])
            name = name if own == _WORDS else own
        names.append(name)
    return names


def _by_script(text: str) -> str:
    unspaced = len(scripts.UNSPACED_LETTER.findall(text))
    if unspaced <= _UNSPACED_FRACTION * sum(map(str.isalpha, text)):
        return _WORDS
    return _CHINESE if len(_HAN.findall(text)) >= _CHINESE_FRACTION * unspaced else _CHARACTERS


class _Words:
    """ROUGE's own tokenizer drops all but a to z and digits. On such text this one equals it."""

    def tokenize(self, text: str) -> list[str]:
        kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
        return scripts.words_or_characters("".join(kept))


def _rouge_scorer(name: str, cases: Sequence[Case]) -> Scorer:
    from rouge_score.rouge_scorer import RougeScorer

    measure = RougeScorer([name], tokenizer=_Words())
    scores = [measure.score_multi(c.reference, c.prediction)[name].fmeasure for c in cases]
    return mean(scores)
