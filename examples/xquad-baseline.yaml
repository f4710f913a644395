# Scores a published question-answering model as it is.
# Data: XQuAD by DeepMind (CC BY-SA 4.0), from github.com/google-deepmind/xquad.
name: xquad-baseline
task: question-answering
data:
  xquad:
    test: ../../shared/data/xquad/xquad.en.json
model: {base: distilbert/distilbert-base-cased-distilled-squad}
train: false
