import pytest
import transformers
from objectives import toys


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return toys.save_tiny_gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="session")
def tiny_electra(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("electra")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    tokenizer.save_pretrained(folder)
    shape = {"embedding_size": 24, "hidden_size": 32, "intermediate_size": 64}
    shape |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32}
    transformers.set_seed(0)
    config = transformers.ElectraConfig(vocab_size=len(tokenizer), initializer_range=0.1, **shape)
    transformers.ElectraForPreTraining(config).save_pretrained(folder)
    return folder
