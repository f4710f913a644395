# 77 intents of banking questions, with the four required keys and a faster copy for serving.
# Data: Banking77 by PolyAI (CC BY 4.0), from github.com/PolyAI-LDN/task-specific-datasets.
name: banking77
task: text-classification
data:
  banking:
    train: ../../shared/data/banking77/train.csv
    test: ../../shared/data/banking77/test.csv
    columns: {label: category}
model: sentence-transformers/all-MiniLM-L6-v2
export: {formats: [onnx], int8: true}
