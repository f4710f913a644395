# ELECTRA's pre-training, with a small BERT as the base of both generator and discriminator.
# The model is scored on finding words that were swapped for others of the same paragraph.
# Data: WikiText-2 by Salesforce, from Wikipedia (CC BY-SA), from github.com/pytorch/examples.
name: wikitext-detection
task: token-detection
data:
  wikitext:
    train: ../../shared/data/wikitext2/valid.txt
model: {base: google/bert_uncased_L-2_H-128_A-2, max_length: 128}
