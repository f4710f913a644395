# One small mBART, built from a configuration, for English to German and to French.
# Data: Multi30k by Elliott, Frank, Sima'an and Specia, from github.com/multi30k/dataset.
name: multi30k-mbart
task: seq2seq
data:
  german:
    languages: {source: en_XX, target: de_DE}
    weight: 3
    train:
      source: ../../shared/data/multi30k/train.en.gz
      target: ../../shared/data/multi30k/train.de.gz
    valid:
      source: ../../shared/data/multi30k/val.en.gz
      target: ../../shared/data/multi30k/val.de.gz
    test:
      source: ../../shared/data/multi30k/test_2016_flickr.en.gz
      target: ../../shared/data/multi30k/test_2016_flickr.de.gz
  french:
    languages: {source: en_XX, target: fr_XX}
    weight: 2
    train:
      source: ../../shared/data/multi30k/train.en.gz
      target: ../../shared/data/multi30k/train.fr.gz
    valid:
      source: ../../shared/data/multi30k/val.en.gz
      target: ../../shared/data/multi30k/val.fr.gz
    test:
      source: ../../shared/data/multi30k/test_2016_flickr.en.gz
      target: ../../shared/data/multi30k/test_2016_flickr.fr.gz
tokenizer: {mode: replace, size: 6000}
model:
  config:
    model_type: mbart
    d_model: 256
    encoder_layers: 3
    decoder_layers: 2
    encoder_attention_heads: 4
    decoder_attention_heads: 4
    encoder_ffn_dim: 512
    decoder_ffn_dim: 512
    max_position_embeddings: 128
    init_std: 0.05
train: {steps: 2800, batch_size: 64, learning_rate: 2e-3, label_smoothing: 0.1}
evaluate: {metric: bleu}
