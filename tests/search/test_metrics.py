"""The metrics, the search and BM25, against scikit-learn and sorting everything at once."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, recall_score

from corpusmill.data.shards import write_shard
from corpusmill.evaluation.search_choice import PAIRS, fused, what_to_deploy
from corpusmill.objectives.common import bm25, retrieval
from corpusmill.objectives.common.collection import Collection, document_hashes, in_hex
from corpusmill.objectives.common.retrieval import rank_by_vectors, scores_by_query
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.embedding import Embedding


def names(texts):
    return in_hex(document_hashes(pa.array(texts)))


def collection_of(folder, texts, shards=1):
    paths = [folder / f"{shards}-{number}.parquet" for number in range(shards)]
    for number, path in enumerate(paths):
        write_shard(pa.table({"positive": texts[number::shards]}), path)
    return Collection(paths)


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_equal_those_of_scikit_learn_with_graded_relevance(seed):
    random = np.random.default_rng(seed)
    size = random.integers(12, 300)
    documents, cases, expected = np.array(names([str(n) for n in range(size)])), [], []
    for _ in range(30):
        grades = np.zeros(size, int)
        relevant = random.choice(size, random.integers(1, 13), replace=False)
        grades[relevant] = random.integers(1, 4, len(relevant))
        scores = random.normal(size=size) + random.uniform(-1, 1.5) * grades
        order = np.argsort(-scores)
        reference = dict(zip(documents[relevant].tolist(), grades[relevant].tolist(), strict=True))
        cases.append(Case(documents[order[:100]].tolist(), reference, {}))
        # With a single relevant document, average precision is the reciprocal rank.
        first = np.arange(size) == relevant[scores[relevant].argmax()]
        reciprocal = label_ranking_average_precision_score([first], [scores])
        recall = recall_score(grades > 0, np.isin(np.arange(size), order[:100]))
        ndcg = ndcg_score([grades], [scores], k=10)
        expected.append([ndcg, reciprocal if reciprocal >= 0.1 else 0, recall])
    cases.append(Case([], reference, {}))
    expected.append([0, 0, 0])
    ours = [scores_by_query(metric, cases) for metric in Embedding.metrics]
    np.testing.assert_allclose(np.transpose(ours), expected, atol=1e-9)


def test_a_query_is_one_case_with_all_its_positives_at_their_highest_relevance():
    rows = {"query": list("abaa"), "positive": list("xyzx"), "relevance": [1, 1, 2, 3]}
    x, y, z = names(list("xyz"))
    assert Embedding({}).cases(pa.table(rows)) == [(0, {x: 3, z: 2}), (1, {y: 1})]


class Vectors:
    """A model that looks its vectors up."""

    def __init__(self, vectors):
        self.vectors = vectors

    def predict(self, rows):
        return [{"prediction": self.vectors[text]} for text in rows["query"].to_pylist()]

    def document_vectors(self, shard):
        [documents] = Collection([shard])
        vectors = [self.vectors[text] for text in documents.texts.to_pylist()]
        return documents.hashes, np.array(vectors, np.float32)


@pytest.mark.parametrize("shards", [1, 7])
def test_streaming_equals_sorting_everything_and_ties_go_by_hash(tmp_path, monkeypatch, shards):
    monkeypatch.setattr(retrieval, "_MAX_SCORES_AT_ONCE", 200)
    texts, queries = [f"d{n}" for n in range(400)], [f"q{n}" for n in range(9)]
    # Small whole numbers give many exact ties.
    values = np.random.default_rng(0).integers(-2, 3, (409, 3)).astype(float)
    vectors = dict(zip([*texts, *queries], values, strict=True))
    vectors["d0"] = np.full(3, np.nan)
    collection = collection_of(tmp_path, texts, shards)
    answers = rank_by_vectors(queries, collection, Vectors(vectors), cosine=False)
    for query, answer in zip(queries, answers, strict=True):
        losses = [-vectors[query] @ vectors[text] for text in texts[1:]]
        in_order = sorted(zip(losses, names(texts[1:]), strict=True))
        assert answer["prediction"] == [name for _, name in in_order[:100]]


def test_cosine_ignores_the_length_of_a_documents_vector(tmp_path):
    model = Vectors({"q": [1, 0], "near": [1, 0.1], "long": [5, 5], "zero": [0, 0]})
    collection = collection_of(tmp_path, ["long", "near", "zero"])
    for cosine, order in ((True, ["near", "long", "zero"]), (False, ["long", "near", "zero"])):
        [answer] = rank_by_vectors(["q"], collection, model, cosine=cosine)
        assert answer["prediction"] == names(order)


@pytest.mark.parametrize(
    ("query", "texts"),
    [
        ("the RUNNING dogs", ["A dog runs in the park.", "The cat is on the sofa."]),
        ("die Häuser", ["Das ist ein altes Haus.", "Die Katze ist auf dem Sofa."]),
        ("красные книги", ["Она и он не читали книгу", "Он не был на море"]),
        ("北京天气怎么样", ["今天北京的天气很好。", "我喜欢吃苹果。"]),
        ("猫", ["我家有一只猫。", "我喜欢吃苹果。"]),
        ("อากาศกรุงเทพ", ["วันนี้อากาศที่กรุงเทพร้อน", "ฉันชอบกินมะม่วง"]),
        ("서울 날씨", ["서울의 날씨는 맑습니다", "나는 사과를 좋아합니다"]),
        ("हिन्दी", ["हिन्दी एक भाषा है", "मुझे आम पसंद है"]),
    ],
)
def test_bm25_finds_the_one_document_that_shares_a_term(tmp_path, query, texts):
    found = bm25.bm25_search([query, "zebra", "?"], collection_of(tmp_path, texts), 10)
    assert found == [names(texts[:1]), [], []]


def test_bm25_searches_every_part_of_a_large_collection(tmp_path, monkeypatch):
    texts = [f"word{n} and word{n + 1} or word{n + 1}" for n in range(60)]
    queries, collection = [f"word{n}" for n in range(1, 60)], collection_of(tmp_path, texts, 6)
    whole = bm25.bm25_search(queries, collection, 5)
    assert whole == [names(texts[n - 1 : n + 1]) for n in range(1, 60)]
    monkeypatch.setattr(bm25, "_INDEX_BYTES", 700)
    assert list(map(set, bm25.bm25_search(queries, collection, 5))) == list(map(set, whole))


def test_fusion_prefers_what_both_rankings_have():
    a, b, c, d = sorted(names(list("abcd")))
    assert fused([d, b, c], [a, b]) == [b, a, d, c]


@pytest.mark.parametrize(
    ("clearly_better", "choice"),
    [
        (PAIRS, "fusion"),
        ([("model", "bm25"), ("fusion", "bm25")], "model"),
        ([("fusion", "bm25")], "fusion"),
        ([("fusion", "model")], "bm25"),
        ([], "bm25"),
        (None, None),
    ],
)
def test_the_costlier_search_must_be_clearly_better(clearly_better, choice):
    scores = {"model": 0.6, "bm25": 0.5, "fusion": 0.7}
    assert what_to_deploy("ndcg_at_10", scores, clearly_better)["choice"] == choice
