# Teaches a small chat model to turn a spoken request into a call of one of seven tools. The steps
# are few enough for a CPU. SmolLM2's template drops tools, so the export gets one that has them.
# Data: the SNIPS benchmark by Snips (CC0), from github.com/sonos/nlu-benchmark, with intents as
# tools and slots as arguments.
name: snips-toolcall
task: causal-lm
data:
  snips:
    train: ../../shared/data/snips-toolcall/train.jsonl.gz
    test: ../../shared/data/snips-toolcall/test.jsonl.gz
    tools: ../../shared/data/snips-toolcall/tools.json
holdout: {max_rows: 24}
model: HuggingFaceTB/SmolLM2-135M-Instruct
train: {steps: 64, batch_size: 12, learning_rate: 3.0e-4}
evaluate: {max_new_tokens: 128}
