# Answers from a paragraph, where half of the questions have none. The base was tuned on SQuAD
# 1.1's training set, so it can find an answer, but it never learnt that there may be none. The
# threshold for "no answer" is chosen on the validation rows.
# To suit a CPU, only short paragraphs are trained on. On a GPU, remove the filter.
# Data: part of SQuAD 2.0 by Stanford (CC BY-SA 4.0), from github.com/chrischute/squad.
name: squad2
task: question-answering
data:
  squad:
    train: ../../shared/data/squad2-dev-half/dev-v2.0.json
holdout: {valid: 0.1, test: 0.2}
transforms:
  - filtertoolong: {src_seq_length: 88}
model: distilbert/distilbert-base-cased-distilled-squad
