# Regression on pairs of sentences: how alike are they, from 0 to 5?
# Data: the STS Benchmark by the SemEval organisers (scores CC BY-SA 4.0), in its GLUE form.
name: stsb
task: text-classification
data:
  sts:
    train: ../../shared/data/stsb/train.tsv
    test: ../../shared/data/stsb/dev.tsv
    columns: {text: sentence1, text_pair: sentence2, label: score}
model: google/bert_uncased_L-2_H-128_A-2
