# Reorders the first 20 passages that BM25 finds for a question on financial regulation. Use a GPU,
# or the small part of the data that benchmarks/obliqa_subset.py writes.
# Data: ObliQA by Gokhan et al., from github.com/RegNLP/ObliQADataset, in BEIR's layout. Its
# questions are model-labelled.
name: obliqa-reranker
task: reranking
data:
  obliqa: {format: beir, train: ../../shared/data/obliqa}
model: cross-encoder/ms-marco-MiniLM-L6-v2
