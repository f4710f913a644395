"""Parallel files that drift apart."""

from collections import defaultdict
from collections.abc import Iterator

from corpusmill.report.content import counted, first_few
from corpusmill.report.facts import Facts


def enforce(facts: Facts) -> None:
    pass


def warnings(facts: Facts, corpus: str) -> Iterator[str]:
    stretches = defaultdict(list)
    for drift in facts.profile["drift"]:
        if drift["corpus"] == corpus and (part := facts.part(corpus, drift["origin"])).roles:
            offset = drift["offset"]
            stretches[part.name].append(
                f"from about line {drift['first_line']} to {drift['last_line']}, each target "
                f"stands {counted(abs(offset), 'line')} {'below' if offset > 0 else 'above'} "
                "its source"
            )
    for name, found in stretches.items():
        yield (
            f"{name}: The files seem to drift apart, judging by line lengths: "
            f"{first_few(found, '; ')}. Look for a missing or extra line at each end of a stretch."
        )
