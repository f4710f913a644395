"""Who may call the server, why it does not start, and its page."""

import shutil
import socket
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from serving.lab import serving
from workshop import require

from corpusmill import InputError
from corpusmill.serving.limits import Limits
from corpusmill.serving.model import usable_runtime
from corpusmill.serving.server import open_server

TOKEN = "0123456789abcdef"


def refusal(model, host="127.0.0.1", port=0, runtime=None):
    with (
        pytest.raises(InputError) as raised,
        open_server(str(model), host, port, runtime, Limits()),
    ):
        pass
    return str(raised.value)


def test_what_keeps_it_from_starting_is_named(classifier, onnx_classifier, tmp_path, monkeypatch):
    assert "CORPUSMILL_SERVE_TOKEN" in refusal(classifier, host="0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal(classifier, port=taken.getsockname()[1])
    assert "There is no folder" in refusal(tmp_path / "absent")
    assert "MODEL is empty" in refusal("")
    assert "is not a model" in refusal(tmp_path)
    assert "No model named 'absent'" in refusal("absent@champion")
    assert "did not ship for onnx" in refusal(classifier, runtime="onnx")
    assert "has only the format onnx" in refusal(onnx_classifier, runtime="torch")
    monkeypatch.setenv("CORPUSMILL_SERVE_TOKEN", "short")
    assert "16 or more" in refusal(classifier)


def test_the_runtime_is_the_fastest_that_is_installed(monkeypatch):
    shipped = ["torch", "onnx"]
    assert usable_runtime("It", shipped, None) == "onnx"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert usable_runtime("It", shipped, None) == "torch"
    with pytest.raises(InputError, match="the 'onnx' extra"):
        usable_runtime("It", shipped, "onnx")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="needs torch"):
        usable_runtime("It", ["torch"], None)


def test_on_loopback_other_web_pages_are_refused(classifier):
    with serving(classifier) as client:
        own = {"Origin": str(client.base_url).rstrip("/")}
        others = [{"Origin": "http://other.invalid"}, {"Host": "other.invalid"}, {"Host": "["}]
        replies = [client.post("/predict", json={"inputs": []}, headers=h) for h in (own, *others)]
    assert [reply.status_code for reply in replies] == [200, 403, 403, 403]


def test_a_token_guards_all_but_the_status_and_the_page(classifier, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_SERVE_TOKEN", f"{TOKEN}\n")
    with serving(classifier) as client:
        for wrong in ("Bearer", f"Bearer {TOKEN}0", f"Basic {TOKEN}", "Bearer é".encode()):
            client.headers = {"Authorization": wrong}
            assert client.predict("dog").status_code == client.get("/metrics").status_code == 401
            assert client.health() == {"status": "ok"}
        client.headers = {"Authorization": f"Bearer {TOKEN}"}
        assert client.predict("dog").is_success
        assert client.health()["runtime"] == "torch"
        assert client.metric("requests_total", status="401") == 4


def test_the_page_runs_its_example_and_loads_nothing_from_elsewhere(exports, monkeypatch, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not installed")
    monkeypatch.setenv("CORPUSMILL_SERVE_TOKEN", TOKEN)
    loopback_only = [
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with serving(exports / "question-answering/model") as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=loopback_only)
        page, requested = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(str(client.base_url.join("/")))
        page.locator(".auth-wrapper .authorize").click()
        page.locator(".modal-ux input").fill(TOKEN)
        page.locator(".modal-ux .authorize").click()
        page.locator(".modal-ux .btn-done").click()
        page.get_by_text("Answer inputs").click()
        page.get_by_role("button", name="Execute").click()
        answer = page.locator(".live-responses-table")
        expect(answer).to_contain_text('"prediction"', timeout=120_000)
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        browser.close()
    assert all(url.startswith((str(client.base_url), "data:", "blob:")) for url in requested)
