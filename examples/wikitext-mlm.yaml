# Continues BERT's pre-training on new text. Another recipe can then start from
# `model: wikitext-mlm@champion`.
# Data: WikiText-2 by Salesforce, from Wikipedia (CC BY-SA), from github.com/pytorch/examples.
name: wikitext-mlm
task: masked-lm
data:
  wikitext:
    train: ../../shared/data/wikitext2/valid.txt
model: {base: google/bert_uncased_L-2_H-128_A-2, max_length: 128}
