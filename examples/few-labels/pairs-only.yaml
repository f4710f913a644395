# A small German-to-English model, from scratch, on 2,000 pairs. Run make_data.py first.
# Data: Multi30k by Elliott, Frank, Sima'an and Specia, from github.com/multi30k/dataset.
name: few-pairs
task: seq2seq
data:
  pairs:
    train: {source: data/train.de, target: data/train.en}
    valid: {source: data/valid.de, target: data/valid.en}
    test: {source: data/test.de, target: data/test.en}
tokenizer: {mode: replace, size: 3000}
model:
  config:
    model_type: pegasus
    d_model: 128
    encoder_layers: 2
    decoder_layers: 2
    encoder_attention_heads: 4
    decoder_attention_heads: 4
    encoder_ffn_dim: 256
    decoder_ffn_dim: 256
    init_std: 0.05
    # Without this, the positions drown out the tokens, and the model ignores its source.
    scale_embedding: true
train: {steps: 1500, batch_size: 32, learning_rate: 0.002, label_smoothing: 0.1}
