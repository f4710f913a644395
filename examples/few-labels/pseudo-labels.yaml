# The same, with 9,503 lines that the champion of labelled-only.yaml labels. Run that recipe first.
# Data: Banking77 by PolyAI (CC BY 4.0), from github.com/PolyAI-LDN/task-specific-datasets.
name: pseudo-labels
task: text-classification
data:
  banking:
    train: data/labelled.csv
    test: data/test.csv
    columns: {label: category}
  unlabelled:
    train: data/unlabelled.txt
    generate: {model: few-labels@champion, role: label, min_score: 0.7}
model: sentence-transformers/all-MiniLM-L6-v2
