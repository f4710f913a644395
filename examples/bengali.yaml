# Teaches t5-small a script that its tokenizer lacks. With `--set tokenizer.mode=keep` the run
# stops before training, because every Bengali word would be an unknown token.
# Data: Tatoeba's volunteers (CC BY 2.0 France), as selected by manythings.org.
name: english-bengali
task: seq2seq
data:
  tatoeba:
    train: ../../shared/data/tatoeba-eng-ben/ben.txt
    format: tsv
    header: false
    columns: {source: 0, target: 1}
tokenizer: {mode: extend}
model: {base: google-t5/t5-small}
train: {epochs: 4, learning_rate: 1e-3}
