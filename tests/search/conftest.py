import pytest
from toy_search import save_search_bert


@pytest.fixture(scope="session")
def search_bert(tmp_path_factory):
    return save_search_bert(tmp_path_factory.mktemp("search-bert"))
