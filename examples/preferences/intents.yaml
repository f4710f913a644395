# Teaches a small chat model to prefer a request's own intent to another, by DPO. No person ranked
# these answers: make_data.py makes the pairs from the corpus's labels. Run it first.
# Data: the SNIPS benchmark by Snips (CC0), from github.com/sonos/nlu-benchmark.
name: intent-preferences
task: preference
data:
  intents:
    train: data/train.jsonl
    test: data/test.jsonl
model: {base: HuggingFaceTB/SmolLM2-135M-Instruct, lora: true}
