# BERT-tiny, distilled from the champion of banking77.yaml. Run that recipe first.
# Data: Banking77 by PolyAI (CC BY 4.0), from github.com/PolyAI-LDN/task-specific-datasets.
name: banking77-student
task: text-classification
data:
  banking:
    train: ../../shared/data/banking77/train.csv
    test: ../../shared/data/banking77/test.csv
    columns: {label: category}
model:
  base: google/bert_uncased_L-2_H-128_A-2
  teacher: {base: banking77@champion, temperature: 2}
train: {epochs: 6}
