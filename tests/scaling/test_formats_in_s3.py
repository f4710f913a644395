"""A converted export in a store in S3."""

from pathlib import Path

import pytest
from formats.untrained import untrained_recipe
from workshop import job_of

from corpusmill import load_model
from corpusmill.flows.outcome import with_complete_folders
from corpusmill.steps.export import export_records
from corpusmill.steps.order import run_until


@pytest.mark.usefixtures("prefix")
def test_a_cached_format_is_downloaded_only_for_a_caller(new_worker, tmp_path, tiny_t5):
    recipe = untrained_recipe(tmp_path, tiny_t5)
    run_until(job_of(recipe), "export")

    worker, job = new_worker(), job_of(recipe)
    done = run_until(job, "export")
    exports = export_records(job, done)
    assert [*worker.root.rglob("*.safetensors"), *worker.root.rglob("model.bin")] == []

    steps = [
        {"step": name.split()[0], "name": name, "path": str(a.path)} for name, a in done.items()
    ]
    outcome = {"steps": steps, "model": "some folder", "exports": exports}
    refused = {**outcome, "exports": [{**exports[0], "shipped": False}]}
    assert with_complete_folders(refused)["exports"][0]["path"] is None
    (record,) = with_complete_folders(outcome)["exports"]
    assert load_model(Path(record["path"])).predict(["dog"])
