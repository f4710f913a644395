"""examples/snips-toolcall.yaml on the first 200 test requests, and its export in transformers.

python benchmarks/tool_calling.py DATA/snips-toolcall FOLDER
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

from corpusmill.objectives.causal_lm.call_scores import as_said
from corpusmill.tokenizer.tool_calls import CallFormat

RECIPE = Path(__file__).parents[1] / "examples" / "snips-toolcall.yaml"
TEST_ROWS, COMPARED_ROWS = 200, 20


def run(data: Path, folder: Path, *options: str) -> dict[str, Any]:
    files = {"train": data / "train.jsonl.gz", "test": folder / "test.jsonl"}
    files["tools"] = data / "tools.json"
    overrides = [f"--set=data.snips.{key}={file}" for key, file in files.items()]
    command = [sys.executable, "-m", "corpusmill.cli", "run", str(RECIPE), "--json"]
    started = time.monotonic()
    output = subprocess.run([*command, *overrides, *options], check=True, stdout=subprocess.PIPE)
    minutes, cpu_minutes = (time.monotonic() - started) / 60, sum(os.times()[:4]) / 60
    print(f"{options}: {minutes:.1f} minutes; {cpu_minutes:.1f} CPU-minutes so far", flush=True)
    return dict(json.loads(output.stdout))


def compare_with_transformers(export: Path, tools: list[Any], scored: list[Any]) -> None:
    """One request at a time, generated from the exported files alone."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(export)
    model = AutoModelForCausalLM.from_pretrained(export, dtype="float32")
    equal = 0
    for row in scored:
        request = {"role": "user", "content": row["input"]["messages"][0]["content"]}
        prompt = tokenizer.apply_chat_template(
            [request], tools=tools, add_generation_prompt=True, return_tensors="pt"
        )
        generated = model.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
        text = tokenizer.decode(generated, skip_special_tokens=True).strip()
        # Parsed, because spaces and a repeated key are lost in the scored call too.
        answer = as_said(CallFormat("<tool_call>", "</tool_call>").parse(text))
        equal += [answer] == row["prediction"]
        if [answer] != row["prediction"]:
            print(f"transformers wrote {text!r}, and {row['prediction']} was scored.")
    print(f"transformers gives the scored answer for {equal} of {len(scored)} requests.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="Where the test rows are written")
    options = parser.parse_args()
    data, folder = options.data.resolve(), options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with gzip.open(data / "test.jsonl.gz") as lines:
        (folder / "test.jsonl").write_bytes(b"".join(islice(lines, TEST_ROWS)))
    run(data, folder, "--until=finetune")
    outcome = run(data, folder)
    print(json.dumps(outcome, indent=1), flush=True)
    scores = next(step["path"] for step in outcome["steps"] if step["step"] == "evaluate")
    with Path(scores, "predictions.jsonl").open(encoding="utf-8") as lines:
        scored = list(map(json.loads, islice(lines, COMPARED_ROWS)))
    tools = json.loads((data / "tools.json").read_bytes())
    compare_with_transformers(Path(outcome["model"]), tools, scored)


if __name__ == "__main__":
    main()
