# Scores a published classifier as it is. It gets 794 of the 872 rows right.
# Data: the Stanford Sentiment Treebank by Socher et al., in its GLUE form.
name: sst2-baseline
task: text-classification
data:
  sst2: {test: ../../shared/data/sst2/dev.tsv, columns: {text: sentence}}
model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
train: false
