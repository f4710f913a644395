# 150 intents, and a model that says when it should not answer. The precision holds on `intents`,
# whose rows are like those of valid: see in_scope_selective_accuracy. No question in `other` fits
# an intent. out_of_scope_recall is the fraction of those that the model declines, and each that it
# answers counts as wrong in selective_accuracy.
# Data: CLINC150 by Larson et al. (CC BY 3.0), from github.com/clinc/oos-eval.
name: clinc150
task: text-classification
data:
  intents:
    train: ../../shared/data/clinc150/train.jsonl.gz
    valid: ../../shared/data/clinc150/val.jsonl.gz
    test: ../../shared/data/clinc150/test.jsonl.gz
  other:
    test: ../../shared/data/clinc150/oos_test.jsonl.gz
model: sentence-transformers/all-MiniLM-L6-v2
evaluate: {abstain: {precision: 0.97}}
