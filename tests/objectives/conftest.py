import pytest
import transformers
from in_process import train_here
from objectives import toys

from corpusmill.steps import finetune


@pytest.fixture
def in_process(monkeypatch):
    """Training in this process, which spares a child's imports."""
    monkeypatch.setattr(finetune, "train_in_child", train_here)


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
