# Several labels a row, given as numbers in a file without a header.
# Data: GoEmotions by Google Research (CC BY 4.0).
name: goemotions
task: text-classification
data:
  reddit:
    train: ../../shared/data/goemotions/train.tsv
    valid: ../../shared/data/goemotions/dev.tsv
    test: ../../shared/data/goemotions/test.tsv
    header: false
    columns: {text: 0, label: 1}
labels:
  kind: multi
  names: [
    admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire,
    disappointment, disapproval, disgust, embarrassment, excitement, fear, gratitude, grief,
    joy, love, nervousness, optimism, pride, realization, relief, remorse, sadness, surprise,
    neutral,
  ]
model: google/bert_uncased_L-2_H-128_A-2
