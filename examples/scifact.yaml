# Vectors that find the abstract for a scientific claim, scored beside BM25 on all 5,183 abstracts.
# Use a GPU: on a CPU, each model takes minutes to encode them. To score the base as it is, add
# `--set train=false`.
# Data: SciFact by Wadden et al. (claims CC BY 4.0, abstracts ODC-By 1.0), in BEIR's layout.
name: scifact
task: embedding
data:
  scifact: {format: beir, train: ../../shared/data/scifact}
model: sentence-transformers/all-MiniLM-L6-v2
