# Six kinds of named entities in posts and comments, with the default training settings.
# Data: WNUT-17 by Derczynski et al. (CC BY 4.0), from github.com/leondz/emerging_entities_17.
name: wnut17
task: token-classification
data:
  wnut:
    train: ../../shared/data/wnut17/wnut17train.conll
    valid: ../../shared/data/wnut17/emerging.dev.conll
    test: ../../shared/data/wnut17/emerging.test.annotated
    format: conll
model: sentence-transformers/all-MiniLM-L6-v2
