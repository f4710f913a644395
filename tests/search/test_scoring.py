"""A search model's scores, reports, gate and history, with a real model and a real MLflow."""

import json
import uuid
from types import SimpleNamespace

import pytest
import yaml
from byte_search import files_with
from in_process import train_here
from toy_search import DOCUMENTS, search_pairs, write_beir, write_jsonl
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.api.history.diffing import diff_versions
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.cli.history import show_diff, show_evaluation
from corpusmill.cli.summary import show_scores
from corpusmill.evaluation.results import read_results
from corpusmill.evaluation.score_table import score_table
from corpusmill.evaluation.scores import METRICS
from corpusmill.evaluation.user_file import UserFile
from corpusmill.flows.forgetting import Erasure
from corpusmill.objectives.embedding import Embedding
from corpusmill.steps import finetune
from corpusmill.steps.evaluate import EvaluateStep, RivalStep
from corpusmill.steps.order import cached_steps, run_until
from corpusmill.steps.register import register, rival_step
from corpusmill.steps.reports import evaluation_page, evaluation_reports
from corpusmill.steps.run_scores import run_scores
from corpusmill.steps.validate import ValidateStep
from corpusmill.tracking.connection import connect
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.registry import ModelRegistry

PAIRS = search_pairs(500)
TRAIN, TEST = PAIRS[:400], PAIRS[440:]
SECRET = "zqxcustomer"
# No query has it as a positive. It is too long for the model, and is much like one test query.
UNJUDGED = f"<script>{SECRET} " + f"{TEST[0].query} " * 8


def write_project(folder, base, documents=(UNJUDGED,), **settings):
    if not (folder / "beir").exists():
        write_beir(folder / "beir")
    texts = enumerate([*DOCUMENTS.values(), *documents])
    write_jsonl(folder / "beir/corpus.jsonl", [{"_id": f"d{n}", "text": t} for n, t in texts])
    return write_recipe(
        folder,
        name="finder",
        data={"things": {"format": "beir", "train": "beir"}},
        model={"base": base},
        **{"task": "embedding", "train": {"steps": 120, "learning_rate": 0.005}} | settings,
    )


def run(recipe, *overrides, publish=False):
    job, done = job_of(recipe, *overrides), {}
    for step in cached_steps(job):
        done[step.name], _ = step.run(done)
        step.check(done[step.name])
    outcome = SimpleNamespace(job=job, done=done, rival=None)
    if publish:
        step = rival_step(job)
        outcome.rival = step and {"name": step.rival, **step.run(done)[0].read_json(METRICS)}
    outcome.scores = run_scores(job, done, outcome.rival)
    if publish:
        publisher = Publisher(job, uuid.uuid4().hex, "a run", done)
        outcome.run_id, outcome.verdict = publisher.run_id, register(job, done, publisher.run_id)
        publisher.publish(done, scores=outcome.scores, reports=evaluation_reports(job, done))
    return outcome


@pytest.fixture(scope="module")
def project(tmp_path_factory, module_home, search_bert):
    """Version 1 is trained. Version 2 is the base as it is."""
    folder = tmp_path_factory.mktemp("finder")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(module_home))
        patch.setattr(finetune, "train_in_child", train_here)
        recipe = write_project(folder, search_bert, promote={"beat_baseline": True})
        trained, untrained = run(recipe, publish=True), run(recipe, "train=false", publish=True)
    return SimpleNamespace(folder=folder, recipe=recipe, trained=trained, untrained=untrained)


@pytest.fixture
def finder(project, private_home, module_home, monkeypatch, in_process):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    return project


def test_the_model_is_shown_beside_its_rival_bm25_and_their_fusion(finder, capsys):
    scores, rival = finder.trained.scores, finder.trained.rival
    ndcg = {
        name: scores[name]["metrics"]["ndcg_at_10"]
        for name in ("floor", "rival", "baseline", "fusion")
    }
    assert ndcg["floor"] < ndcg["baseline"] < ndcg["fusion"] < scores["metrics"]["ndcg_at_10"]
    low, high = scores["intervals"]["ndcg_at_10"]
    assert ndcg["rival"] < low <= scores["metrics"]["ndcg_at_10"] <= high
    counts = [scores["test_rows"][name] for name in ("scored", "documents", "truncated_documents")]
    assert counts == [60, 61, 1]
    assert (scores["deploy"]["choice"], finder.trained.verdict.outcome) == ("model", "promoted")

    sentence = scores["deploy"]["reason"]
    headers = score_table(scores, ("base", rival)).headers
    assert headers[2:7] == ["trivial", "BM25", "base", "new", "fusion"]
    show_scores(scores, ("base", rival))
    assert sentence in " ".join(capsys.readouterr().out.split())
    assert "deploy the model: its" in evaluation_page(finder.trained.job, finder.trained.done)
    logged = connect().get_run(finder.trained.run_id).data
    assert {name: logged.metrics[f"{name}.ndcg_at_10"] for name in ndcg} == ndcg
    assert logged.tags["deploy"] == "model"
    registry = ModelRegistry("finder", finder.trained.job.store)
    card = yaml.safe_load(registry.card(registry.version(1)))["search"]
    beside = {"BM25": ndcg["baseline"], "fusion": ndcg["fusion"], "base": ndcg["rival"]}
    assert card == {"metric": "ndcg_at_10", "beside": beside, "deploy": sentence}


def test_an_untrained_model_is_rejected_and_not_recommended(finder):
    assert finder.untrained.verdict.outcome == "rejected"
    assert finder.untrained.scores["baseline"]["beaten"] is False
    deploy = finder.untrained.scores["deploy"]
    assert deploy["choice"] == "bm25"
    assert "The champion scores better than this model" in deploy["reason"]


def test_the_worst_queries_have_their_positives_and_what_was_retrieved(finder):
    outcome = finder.trained
    table = evaluation_reports(outcome.job, outcome.done).read_json("reports/worst.json")
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [row["ndcg_at_10"] for row in rows] == sorted(row["ndcg_at_10"] for row in rows)
    positives = {pair.query: pair.positive for pair in TEST}
    for row in rows:
        assert row["positives"].partition(": ")[2] == positives[row["query"]]
        assert [line[:7] for line in row["retrieved"].split("\n")][::2] == ["Rank 1:", "Rank 3:"]
    page = evaluation_page(outcome.job, outcome.done, outcome.scores)
    assert "60 test queries and 61 documents" in page
    assert f"&lt;script&gt;{SECRET}" in page
    assert "<script>" not in page


def test_a_grown_collection_is_searched_again_but_only_its_new_documents_are_encoded(
    finder, tmp_path, search_bert, monkeypatch
):
    encoded, evaluate = [], Embedding.evaluate

    def counting(self, bundle, rows):
        encoded.extend(rows["positive"].to_pylist() if "positive" in rows.column_names else [])
        return evaluate(self, bundle, rows)

    monkeypatch.setattr(Embedding, "evaluate", counting)
    twins = [f"{text} {text}" for text in DOCUMENTS.values()]
    grown = run(write_project(tmp_path, search_bert, twins))
    assert grown.done["finetune"].digest("model") == finder.trained.done["finetune"].digest("model")
    for name in ("baseline", "fusion"):
        assert grown.scores[name]["metrics"] != finder.trained.scores[name]["metrics"]
    assert grown.scores["metrics"]["mrr_at_10"] < finder.trained.scores["metrics"]["mrr_at_10"]

    assert read_results(ValidateStep(grown.job).run(grown.done)[0].folder)
    assert sorted(encoded) == sorted(twins)

    forced = EvaluateStep(grown.job.model_copy(update={"force": ("evaluate",)}))
    assert forced.run(grown.done)[0].read_json(METRICS)["metrics"] == grown.scores["metrics"]
    assert len(encoded) == 60 + 120


@pytest.mark.parametrize("markup", [False, True])
def test_an_untrained_export_and_its_base_encode_the_collection_once_if_they_are_equal(
    tmp_path, private_home, search_bert, in_process, monkeypatch, markup
):
    encoded, evaluate = [], Embedding.evaluate

    def counting(self, bundle, rows):
        encoded.append(len(rows) if "positive" in rows.column_names else 0)
        return evaluate(self, bundle, rows)

    monkeypatch.setattr(Embedding, "evaluate", counting)
    # A prefix declares a token, which the export's tokenizer may have and the base's lacks.
    transforms = [{"prefix": {"tgt_prefix": "<doc>"}}] if markup else []
    outcome = run(write_project(tmp_path, search_bert, train=False, transforms=transforms))
    reused = read_results(RivalStep(outcome.job, None).run(outcome.done)[0].folder)
    assert sum(encoded) == 61 * (1 + markup)
    forced = RivalStep(outcome.job.model_copy(update={"force": ("evaluate",)}), None)
    assert read_results(forced.run(outcome.done)[0].folder) == reused


def test_must_pass_queries_need_their_positives_first(finder, tmp_path):
    results = read_results(finder.trained.done["evaluate"].folder)
    right = {each.input["query"] for each in results if each.prediction[0] in each.reference}
    easy, other, *_ = (pair for pair in TEST if pair.query in right)
    wrong = other.negative

    def with_rows(*rows):
        file = tmp_path / "critical.tsv"  # A qrels file's extension, but not its format.
        file.write_text("".join("\t".join(row) + "\n" for row in [("query", "positive"), *rows]))
        return run(finder.recipe, f"promote.must_pass={file}").scores["must_pass"]

    [failure] = with_rows((easy.query, easy.positive), (other.query, wrong))["failures"]
    assert (failure["line"], failure["reference"], failure["prediction"][0]) == (
        3,
        [wrong],
        other.positive,
    )
    with pytest.raises(InputError, match=r"critical.tsv, line 3: No document .* has this text"):
        with_rows((easy.query, easy.positive), ("kitten market", "a cat"))


def hit_at_1(predictions, references):
    pairs = zip(predictions, references, strict=True)
    return sum(bool(found) and found[0] in relevant for found, relevant in pairs) / len(references)


def test_a_metric_of_the_recipe_can_decide(finder):
    own = f"evaluate.metrics=[{__name__}:hit_at_1]"
    scores = run(finder.recipe, own, "evaluate.metric=hit_at_1").scores
    assert scores["baseline"]["metrics"]["hit_at_1"] < 0.4 < scores["metrics"]["hit_at_1"]
    assert "its hit_at_1 of" in scores["deploy"]["reason"]


def test_evaluate_searches_all_the_documents_of_the_file(finder, tmp_path, capsys):
    outcome = evaluate_file("finder@2", UserFile(str(finder.folder / "beir"), {"format": "beir"}))
    assert outcome["metrics"] == finder.untrained.scores["metrics"]
    assert {*outcome["mistakes"][0]["prediction"]} <= {*DOCUMENTS.values(), UNJUDGED}
    show_evaluation(json.loads(json.dumps(outcome)))
    assert "searches 61 documents" in capsys.readouterr().out

    rows = [*TRAIN[:5], *TEST[:12]]
    file = write_csv(tmp_path / "new.csv", rows, ("query", "positive", "negative"))
    counts = evaluate_file("finder@1", UserFile(str(file)))["test_rows"]
    documents = {text for pair in rows for text in pair[1:]}
    assert (counts["scored"], counts["trained_on"], counts["documents"]) == (12, 5, len(documents))


def test_diff_lists_the_queries_that_broke_with_their_documents(finder, capsys):
    outcome = diff_versions("finder", "1", "2", None)
    both = (finder.trained, finder.untrained)
    scores = outcome["scores"]["ndcg_at_10"]
    assert [scores[side] for side in "ab"] == [
        each.scores["metrics"]["ndcg_at_10"] for each in both
    ]
    broken = outcome["broken"][0]
    assert broken["reference"] == broken["a"] != broken["b"]
    assert broken["reference"][0] in DOCUMENTS.values()
    show_diff(outcome)
    assert "Broken" in capsys.readouterr().out


def test_documents_get_the_transforms_and_a_redacted_positive_is_still_found(tmp_path, search_bert):
    rows = [(f"{pair.query} bob@example.org", f"{pair.positive} ann@example.com") for pair in TEST]
    recipe = write_recipe(
        tmp_path,
        task="embedding",
        data={"things": {"test": write_csv(tmp_path / "t.csv", rows, ("query", "positive"))}},
        # This prefix makes every document too long, and no query.
        transforms=["redact", {"prefix": {"tgt_prefix": "dog " * 32}}],
        model={"base": search_bert},
        train=False,
    )
    scores = run(recipe).scores
    counts = scores["test_rows"]
    assert (counts["truncated"], counts["truncated_documents"]) == (0, counts["documents"])
    assert scores["metrics"]["recall_at_100"] == 1


def test_forget_follows_deleted_documents_and_a_deleted_pair(
    tmp_path, private_home, search_bert, in_process
):
    unjudged = [f"{text} {SECRET}" for text in DOCUMENTS.values()]
    recipe = write_project(tmp_path, search_bert, unjudged, train={"steps": 2})
    run(recipe, publish=True)
    assert any("worst.json" in file for file in files_with(private_home, SECRET))
    assert not Erasure(load_recipe(recipe)).has_work

    judgements = tmp_path / "beir/qrels/train.tsv"
    header, first, *others = judgements.read_text().splitlines(keepends=True)
    judgements.write_text("".join([header, *others]))
    assert Erasure(load_recipe(recipe)).plan.versions == {("finder", 1)}
    judgements.write_text("".join([header, first, *others]))

    # No query names these documents, so the model never saw them, and stays.
    erasure = Erasure(load_recipe(write_project(tmp_path, search_bert, (), train={"steps": 2})))
    assert (erasure.plan.rows, erasure.plan.versions) == (60, set())
    erasure.carry_out()
    assert files_with(private_home, SECRET) == []
    assert not list(private_home.glob("store/artifacts/document-vectors/*"))


def test_forget_follows_mined_negatives_into_a_model_that_mlflow_does_not_know(
    tmp_path, private_home, search_bert, in_process
):
    settings = {"task": "reranking", "train": {"steps": 2}}
    recipe = write_project(tmp_path, search_bert, **settings)
    export = run_until(job_of(recipe), "finetune")["finetune"].folder
    Erasure(load_recipe(write_project(tmp_path, search_bert, (), **settings))).carry_out()
    assert not export.exists()


def test_a_new_reranker_is_judged_on_two_small_corpora_whose_queries_may_find_nothing(
    tmp_path, private_home, search_bert, in_process
):
    columns = ("query", "positive")
    no_hits = [(query, TEST[0].positive) for query in ("?", "the", "zebra")]
    data = {
        "things": {
            "train": write_csv(tmp_path / "a.csv", [pair[:2] for pair in TRAIN[:40]], columns),
            "test": write_csv(tmp_path / "b.csv", [pair[:2] for pair in TEST[:12]], columns),
        },
        "other": {"test": write_csv(tmp_path / "c.csv", no_hits, columns)},
    }
    settings = {"model": {"base": search_bert}, "train": {"steps": 2}}
    outcome = run(write_recipe(tmp_path, task="reranking", data=data, **settings), publish=True)
    assert outcome.rival is None
    results = read_results(outcome.done["evaluate"].folder)
    assert [each.prediction for each in results if each.corpus == "other"] == [[]] * 3
    assert "zebra" in evaluation_page(outcome.job, outcome.done, outcome.scores)
