# One t5-small that translates user-interface text into three languages.
# The data is Django's gettext catalogues, by its volunteer translators (see django/LICENSE).
# `corpusmill demo` writes this folder anew each time, so copy it before you edit.
name: django-translator
task: seq2seq

data:
  german:
    train: django/de/*.po
    transforms:
      - prefix: {src_prefix: "translate English to German:"}
  french:
    train: django/fr/*.po
    transforms:
      - prefix: {src_prefix: "translate English to French:"}
  romanian:
    train: django/ro/*.po
    transforms:
      - prefix: {src_prefix: "translate English to Romanian:"}

holdout: {valid: 0.03, test: 0.1}
transforms:
  - normalize
  - dedupe
  - filtertoolong: {src_seq_length: 40, tgt_seq_length: 40}

# T5 cannot write some characters of these translations; `extend` adds them.
tokenizer: {mode: extend}
model: {base: google-t5/t5-small, max_length: 128}
train: {epochs: 1, batch_size: 16}

# A smaller and faster copy for `corpusmill serve`. It ships if it loses at most 1% of the score.
export: {formats: [ctranslate2], int8: true}
