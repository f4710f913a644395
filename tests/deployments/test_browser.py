"""A person's way through Prefect's and MLflow's pages. Screenshots are left in `tmp_path`."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from workshop import classifier_recipe, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 90_000

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")


@pytest.fixture
def page():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)
        page = browser.new_page(viewport={"width": 1100, "height": 620})
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


def submit_form(page, stack, screenshot):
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
    (run,) = wait_for(lambda: stack.prefect.runs("tickets"), "the run", 120)
    page.goto("about:blank")
    return run


def see_run_in_prefect(page, stack, run):
    """Returns the address that the run's link to MLflow has."""
    page.set_viewport_size({"width": 1100, "height": 1600})
    page.goto(f"{stack.prefect.url}/v2/runs/flow-run/{run['id']}?tab=TaskRuns")
    tasks = page.get_by_role("tabpanel", name="Task Runs").locator("li")
    states = dict.fromkeys(["ingest things", "transform", "vocab", "tokenizer"], "Cached")
    for name, state in (states | {"gpu pool": "Completed", "register": "Completed"}).items():
        expect(tasks.filter(has_text=name).filter(has_text=state).first).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    return page.get_by_role("link", name=re.compile("^MLflow run")).get_attribute("href")


def see_run_in_mlflow(page, run, screenshot):
    expect(page.get_by_role("heading", name=run["name"])).to_be_visible()
    back = page.get_by_role("link", name="Open in Prefect")
    expect(back).to_have_attribute("href", re.compile(run["id"]))
    page.get_by_role("tab", name="Model metrics").click()
    page.get_by_role("button", name="Close", exact=True).click()  # MLflow's assistant.
    page.get_by_role("searchbox", name="Search metric charts").fill("loss")
    for name in ("train_loss", "valid_loss"):
        expect(page.get_by_role("heading", name=name)).to_be_visible()
    # By chart, because MLflow draws each curve twice.
    expect(page.locator(".js-plotly-plot", has=page.locator(".js-line"))).to_have_count(2)
    page.screenshot(path=screenshot)
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text(re.compile(r"^\W*reports$")).click()
    page.get_by_text("data.html").click()
    expect(page.frame_locator("iframe").first.get_by_text("things").first).to_be_visible()


def test_a_run_from_the_form_to_its_registered_version(stack, page, tmp_path, tiny_bert):
    # With lists, unions and open mappings, which the form must hand back as they were.
    data = {
        "things": {"train": "rows.csv", "columns": {"text": {"template": "{text}"}, "label": 1}}
    }
    transforms = ["dedupe", {"filtertoolong": {"src_seq_length": 50}}]
    recipe = classifier_recipe(
        tmp_path, tiny_bert, name="tickets", data=data, transforms=transforms
    )
    stack.corpusmill("run", recipe, "--until", "tokenizer")
    stack.corpusmill("deploy", recipe)

    run = submit_form(page, stack, tmp_path / "scheduling-form.png")
    expected = stack.prefect.deployment("tickets")["parameters"]
    expected["recipe"]["train"]["learning_rate"] = 0.004
    assert run["parameters"] == expected
    stack.prefect.completed(run)
    stack.prefect.tasks(run, "publish")

    link = see_run_in_prefect(page, stack, run)
    page.goto(link)
    page.set_viewport_size({"width": 1100, "height": 620})
    see_run_in_mlflow(page, run, tmp_path / "scheduling-mlflow.png")
    page.goto(f"{stack.mlflow_url}/#/models/tickets")
    expect(page.get_by_role("row", name="Version 1")).to_contain_text("champion")
    version = stack.mlflow.get_model_version_by_alias("tickets", "champion")
    assert version.run_id in link
    assert stack.mlflow.get_run(version.run_id).data.params["train.learning_rate"] == "0.004"
