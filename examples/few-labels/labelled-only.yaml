# 77 intents from 500 labelled rows. Run make_data.py first.
# Data: Banking77 by PolyAI (CC BY 4.0), from github.com/PolyAI-LDN/task-specific-datasets.
name: few-labels
task: text-classification
data:
  banking:
    train: data/labelled.csv
    test: data/test.csv
    columns: {label: category}
model: sentence-transformers/all-MiniLM-L6-v2
