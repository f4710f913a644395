"""The CPU time of `dedupe.near` beside datatrove's MinHash deduplication, on the same lines.

python benchmarks/near_peer.py --data DATA [--rows N]

It needs datatrove 0.10, orjson and xxhash<4. Both read a file, compare character 5-grams in 20
bands of 6 hashes, and write the rows that they keep. datatrove also runs as it usually does, on
word 5-grams in 14 bands of 8, but with words split at spaces, which spares it spaCy's time.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import pairs
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup
from datatrove.pipeline.dedup.minhash import MinhashConfig
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WhitespaceTokenizer
from near_scaling import measure, write_lines


class Characters(WhitespaceTokenizer):
    def word_tokenize(self, text: str) -> list[str]:
        return list(text)


class Words(WhitespaceTokenizer):
    def word_tokenize(self, text: str) -> list[str]:
        return text.split()


def with_datatrove(source: Path, config: MinhashConfig, tokenizer: WhitespaceTokenizer) -> int:
    """Run its four stages in this process, and count the rows that are kept."""
    with tempfile.TemporaryDirectory() as folder:
        signatures, buckets, removed, kept = (f"{folder}/{number}" for number in range(4))
        read = partial(JsonlReader, str(source))
        stages = [
            ([read(), dedup.MinhashDedupSignature(signatures, config, tokenizer)], 1),
            ([dedup.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
            ([dedup.MinhashDedupCluster(buckets, removed, config)], 1),
            ([read(), dedup.MinhashDedupFilter(removed), JsonlWriter(kept, compression=None)], 1),
        ]
        for number, (steps, tasks) in enumerate(stages):
            logs = f"{folder}/logs/{number}"
            LocalPipelineExecutor(steps, tasks=tasks, workers=1, logging_dir=logs).run()
        return sum(file.read_bytes().count(b"\n") for file in Path(kept).iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has opennmt-ende and multi30k")
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), Path(scratch, "jsonl")
        write_lines(options.data, folder / "lines.txt", options.rows)
        source.mkdir()
        with (folder / "lines.txt").open(encoding="utf-8") as lines:
            rows = (json.dumps({"text": line.rstrip("\n")}) + "\n" for line in lines)
            (source / "rows.jsonl").write_text("".join(rows))
        timing, _, dropped = measure(folder)
        print(
            f"corpusmill, ingest and transform: {timing.cpu_seconds:.1f} CPU s, drops {dropped:,}"
        )
        for name, config, tokenizer in (
            ("characters", MinhashConfig(num_buckets=20, hashes_per_bucket=6), Characters()),
            ("words", MinhashConfig(), Words()),
        ):
            timing, kept = pairs.timed(partial(with_datatrove, source, config, tokenizer))
            dropped = options.rows - kept
            print(f"datatrove, {name}: {timing.cpu_seconds:.1f} CPU s, drops {dropped:,}")


if __name__ == "__main__":
    main()
