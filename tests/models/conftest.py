import pytest
from in_process import train_here

from corpusmill.steps import finetune


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
