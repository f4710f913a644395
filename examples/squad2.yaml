# Answers from a paragraph, where half of the questions have none. Long paragraphs are read in
# windows. The base is chosen for speed, and learns little more than to give no answer, which is
# the trivial baseline. For a useful model, use
# `--set model.base=distilbert/distilbert-base-uncased` on a GPU.
# Data: part of SQuAD 2.0 by Stanford (CC BY-SA 4.0), from github.com/chrischute/squad.
name: squad2
task: question-answering
data:
  squad:
    train: ../../shared/data/squad2-dev-half/dev-v2.0.json
model: {base: google/bert_uncased_L-2_H-128_A-2, max_length: 256, stride: 64}
train: {epochs: 2}
