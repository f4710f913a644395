# Teaches a small chat model to prefer a post-edited translation to the machine's own, by DPO.
# So small a model stays below the trivial answer: see "Post-edits" in docs/figures.md.
# Data: MLQE-PE, English to German (CC0), from github.com/sheffieldnlp/mlqe-pe.
name: mlqe-preference
task: preference
data:
  postedits:
    train: ../../shared/data/mlqe-postedit-ende/train.jsonl.gz
    valid: ../../shared/data/mlqe-postedit-ende/dev.jsonl.gz
    test: ../../shared/data/mlqe-postedit-ende/test.jsonl.gz
    columns:
      prompt: {template: "Translate into German: {prompt}"}
model: {base: HuggingFaceTB/SmolLM2-135M-Instruct, lora: true}
promote: {beat_baseline: true}
