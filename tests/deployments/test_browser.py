"""The morning after five runs, on Prefect's and MLflow's pages.

The pictures for the docs are left in the folder `pictures` of pytest's temporary folder.
"""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright
from workshop import classifier_recipe, labelled_rows, require, wait_for, write_csv

LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 90_000
MARKUP = "<b>queue</b>"
# What the run's name or state says in Prefect, and its name in MLflow.
OUTCOMES = {
    "promoted": ("version 1 is the champion", r"v1 \S+ promoted"),
    "unchanged": ("unchanged: version 1 stays the champion", r"v1 \S+ unchanged"),
    "rejected": ("version 2 is rejected", r"v2 \S+ rejected"),
    "killed": ("Its process was killed", "killed"),
    "failed": (f"The columns are: 'text', '{MARKUP}'", "failed: rows.csv"),
}


@pytest.fixture(scope="module")
def page(stack):
    """A browser that has logged in to both sites."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    login = {"username": stack.user, "password": stack.password, "origin": stack.mlflow_url}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, http_credentials=login)
        page.set_default_timeout(PATIENCE_MS)
        page.goto(stack.prefect.url)
        page.get_by_placeholder("admin:pass").fill(f"{stack.user}:{stack.password}")
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Deployments").first).to_be_visible()
        yield page
        browser.close()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return tmp_path_factory.mktemp("pictures", numbered=False)


def start_from_the_form(page, stack, screenshot):
    """Start a run with another learning rate than the deployment's, and wait for its end."""
    earlier = len(stack.prefect.runs("tickets"))
    page.goto(stack.prefect.url)
    page.get_by_role("link", name="Deployments").first.click()
    page.get_by_role("link", name="tickets", exact=True).first.click()
    page.get_by_role("button", name="Run", exact=True).first.click()
    page.get_by_text("Custom run").click()
    description = page.get_by_text("The peak rate.")
    rate = description.locator("xpath=following::input[1]")
    expect(rate).to_have_value("0.005")
    rate.fill("0.004")
    description.evaluate("element => element.scrollIntoView({block: 'center'})")
    page.screenshot(path=screenshot)
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    assert answer.value.ok, answer.value.text()
    (run,) = wait_for(lambda: stack.prefect.runs("tickets")[earlier:], "the run", 120)
    page.goto("about:blank")
    return stack.prefect.completed(run)


def kill_while_it_trains(stack, recipe):
    command = [sys.executable, "-P", "-m", "corpusmill.cli", "run", recipe]
    process = subprocess.Popen([*command, "--set", "train.steps=1000000"], env=stack.environment)

    def is_training():
        assert process.poll() is None
        running = {"name": {"any_": ["finetune"]}, "state": {"type": {"any_": ["RUNNING"]}}}
        unfinished = {"state": {"type": {"any_": ["RUNNING"]}}}
        return stack.prefect.post("/task_runs/filter", task_runs=running, flow_runs=unfinished)

    try:
        wait_for(is_training, "training")
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def runs(stack, page, pictures, tmp_path_factory, tiny_bert):
    """By outcome: the flow run, and its MLflow run."""
    folder = tmp_path_factory.mktemp("tickets")
    # With lists, unions and open mappings, which the form must hand back as they were.
    columns = {"text": {"template": "{text}"}, "label": "label"}
    data = {"things": {"train": "rows.csv", "columns": columns, "header": True}}
    transforms = ["dedupe", {"filtertoolong": {"src_seq_length": 50}}]
    recipe = classifier_recipe(folder, tiny_bert, name="tickets", data=data, transforms=transforms)
    stack.corpusmill("deploy", recipe)

    promoted = start_from_the_form(page, stack, pictures / "scheduling-form.png")
    stack.prefect.completed(stack.prefect.start("tickets", **promoted["parameters"]))
    write_csv(folder / "rows.csv", labelled_rows(700))
    stack.corpusmill("run", recipe, "--set", "train.steps=2")
    kill_while_it_trains(stack, recipe)
    write_csv(folder / "rows.csv", labelled_rows(700), header=("text", MARKUP))
    stack.corpusmill("run", recipe, status=2)

    tracked = reversed(stack.mlflow_runs("tickets"))
    return {
        outcome: SimpleNamespace(
            prefect=stack.prefect.fresh({"id": run.data.tags["prefect.flow_run_id"]}), mlflow=run
        )
        for outcome, run in zip(OUTCOMES, tracked, strict=True)
    }


def open_in_prefect(page, run, tab):
    """By the address that MLflow links to."""
    page.goto(run.mlflow.data.tags["prefect.url"])
    page.get_by_role("tab", name=tab).click()
    return page.get_by_role("tabpanel", name=tab)


def open_in_mlflow(page, stack, path):
    page.goto("about:blank")  # Or only the fragment would change, and the old page stay a while.
    page.goto(f"{stack.mlflow_url}/#/{path}?workflowType=machine_learning")


def open_mlflow_run(page, stack, run):
    info = run.mlflow.info
    open_in_mlflow(page, stack, f"experiments/{info.experiment_id}/runs/{info.run_id}")


@pytest.fixture(scope="module")
def mlflow_page(page, stack, runs):
    """The browser, with MLflow's assistant closed, which takes a third of the window."""
    open_mlflow_run(page, stack, runs["promoted"])
    page.get_by_role("button", name="Close", exact=True).click()
    return page


def test_the_form_changes_only_what_was_typed(stack, runs):
    expected = stack.prefect.deployment("tickets")["parameters"]
    expected["recipe"]["train"]["learning_rate"] = 0.004
    assert runs["promoted"].prefect["parameters"] == expected
    assert runs["promoted"].mlflow.data.params["train.learning_rate"] == "0.004"


def test_the_webhook_heard_of_each_verdict_and_failure(runs, webhook):
    events = [message["event"] for message in webhook.about("tickets")]
    assert events == ["promoted", "rejected", "crashed", "failed"]


def test_nothing_is_running_after_a_kill_and_the_next_run(stack, runs):
    states = [(run.prefect["state_name"], run.mlflow.info.status) for run in runs.values()]
    assert states == [*[("Completed", "FINISHED")] * 3, ("Crashed", "KILLED"), ("Failed", "FAILED")]
    running = {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
    assert not stack.prefect.post("/flow_runs/filter", flow_runs=running)
    wait_for(lambda: not stack.prefect.post("/task_runs/filter", task_runs=running), "tasks", 60)


def test_prefects_list_says_what_started_each_run_and_how_it_ended(page, stack, runs, pictures):
    page.set_viewport_size({"width": 1280, "height": 1400})
    page.goto(f"{stack.prefect.url}/v2/runs")
    names = [
        r"tickets by hand .* · accuracy [\d.]+: version 1 is the champion",
        r"tickets by hand .*unchanged: version 1 stays the champion",
        r"tickets from the command line · accuracy .*: version 2 is rejected",
    ]
    for name in names:
        expect(page.get_by_role("link", name=re.compile(name))).to_be_visible()
    for state in ("Crashed", "Failed"):
        expect(page.get_by_text(state, exact=True)).to_be_visible()
    top = page.get_by_text("Items per page").first.bounding_box()["y"] - 20
    area = {"x": 256, "y": top, "width": 1024, "height": 700}
    page.screenshot(path=pictures / "scheduling-runs.png", clip=area)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_prefect_run_says_its_outcome_and_links_to_mlflow(page, runs, outcome):
    run = runs[outcome]
    expect(open_in_prefect(page, run, "Details")).to_contain_text(OUTCOMES[outcome][0])
    assert "/v2/" in page.url
    page.get_by_role("tab", name="Artifacts").click()
    link = page.get_by_role("link", name=re.compile("^MLflow run"))
    expect(link).to_have_attribute("href", re.compile(run.mlflow.info.run_id))


def test_prefect_shows_cached_and_crashed_tasks(page, runs):
    page.set_viewport_size({"width": 1280, "height": 1600})
    cached = dict.fromkeys(["ingest things", "transform", "tokenizer", "finetune"], "Cached")
    for outcome, states in (("unchanged", cached), ("killed", {"finetune": "Crashed"})):
        tasks = open_in_prefect(page, runs[outcome], "Task Runs").locator("li")
        for name, state in states.items():
            expect(tasks.filter(has_text=name).filter(has_text=state).first).to_be_visible()


def test_a_mistake_in_the_data_is_logged_without_a_traceback(page, runs):
    log = open_in_prefect(page, runs["failed"], "Logs")
    expect(log).to_contain_text(OUTCOMES["failed"][0])
    expect(log).to_contain_text("Finished in state Failed")
    assert "Traceback" not in log.inner_text()


def test_the_summary_has_the_scores_and_the_change_in_the_data(page, runs, pictures):
    page.set_viewport_size({"width": 1280, "height": 1400})
    open_in_prefect(page, runs["rejected"], "Artifacts").get_by_text("tickets-summary").click()
    title = page.get_by_role("heading", name=re.compile("version 2 is rejected"))
    expect(title).to_be_visible()
    for column in ("trivial", "champion", "new", "95% interval"):
        expect(page.get_by_role("columnheader", name=column, exact=True)).to_be_visible()
    expect(page.get_by_role("row", name="rows.csv")).to_contain_text(re.compile(r"600\s*700"))
    area = {"x": 256, "y": title.bounding_box()["y"] - 16, "width": 612, "height": 520}
    page.screenshot(path=pictures / "scheduling-summary.png", clip=area)


def test_mlflows_table_names_runs_by_outcome_and_folds_the_unchanged(
    mlflow_page, stack, runs, pictures
):
    page, experiment = mlflow_page, runs["promoted"].mlflow.info.experiment_id
    page.set_viewport_size({"width": 1400, "height": 440})
    open_in_mlflow(page, stack, f"experiments/{experiment}/runs")
    for outcome in ("promoted", "rejected", "killed", "failed"):
        expect(page.get_by_role("link", name=re.compile(OUTCOMES[outcome][1]))).to_be_visible()
    expect(page.get_by_role("link", name=re.compile("unchanged"))).to_have_count(0)
    expect(page.get_by_text("+100 rows")).to_be_visible()
    expect(page.get_by_text("tickets-train")).to_have_count(2)
    page.screenshot(path=pictures / "scheduling-mlflow.png")

    page.set_viewport_size({"width": 2400, "height": 800})
    page.get_by_role("link", name="Models", exact=True).click()
    for outcome in ("promoted", "rejected"):
        expect(page.get_by_role("link", name=re.compile(OUTCOMES[outcome][1]))).to_be_visible()
    expect(page.get_by_role("columnheader", name="accuracy").first).to_be_visible()


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_an_mlflow_run_says_its_outcome_and_links_to_prefect(mlflow_page, stack, runs, outcome):
    page, run, (cause, name) = mlflow_page, runs[outcome], OUTCOMES[outcome]
    page.set_viewport_size({"width": 1280, "height": 800})
    open_mlflow_run(page, stack, run)
    expect(page.get_by_role("heading", name=re.compile(name))).to_be_visible()
    back = page.get_by_role("link", name="Open in Prefect")
    expect(back).to_have_attribute("href", re.compile(run.prefect["id"]))
    expect(page.get_by_text(cause).first).to_be_visible()


def test_an_mlflow_run_has_its_curves_and_both_reports(mlflow_page, stack, runs, pictures):
    page = mlflow_page
    page.set_viewport_size({"width": 1280, "height": 1200})
    open_mlflow_run(page, stack, runs["promoted"])
    page.get_by_role("tab", name="Model metrics").click()
    page.get_by_role("searchbox", name="Search metric charts").fill("loss")
    for name in ("train_loss", "valid_loss"):
        expect(page.get_by_role("heading", name=name)).to_be_visible()
    # By chart, because MLflow draws each curve twice.
    expect(page.locator(".js-plotly-plot", has=page.locator(".js-line"))).to_have_count(2)

    open_mlflow_run(page, stack, runs["rejected"])
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text(re.compile(r"^\W*reports$")).click()
    report = page.frame_locator("iframe").first
    page.get_by_text("data.html").click()
    expect(report.get_by_text("things").first).to_be_visible()
    page.get_by_text("evaluation.html").click()
    expect(report.get_by_text("Rejected").first).to_be_visible()
    expect(report.get_by_text(re.compile(r"rows\.csv\W+line \d+")).first).to_be_visible()
    area = page.locator("iframe").first.bounding_box() | {"height": 930}
    page.screenshot(path=pictures / "evaluation-page.png", clip=area)


def test_the_registry_has_the_verdicts_and_the_history(mlflow_page, stack, runs):
    page = mlflow_page
    page.set_viewport_size({"width": 1400, "height": 1200})
    open_in_mlflow(page, stack, "models/tickets")
    first, second = (page.get_by_role("row", name=f"Version {number}").last for number in (1, 2))
    expect(first).to_contain_text("champion")
    expect(first).to_contain_text("Promoted")
    expect(second).to_contain_text("Rejected")
    expect(page.get_by_text("none → version 1, by the gate")).to_be_visible()
    champion = stack.mlflow.get_model_version_by_alias("tickets", "champion")
    assert champion.run_id == runs["promoted"].mlflow.info.run_id
