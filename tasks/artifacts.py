"""The Markdown artifacts of a flow run."""

import re

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run


def attach(recipe_name: str, subject: str, markdown: str, description: str) -> None:
    """Give the current flow run its one artifact on `subject`, or replace that one's content."""
    key = re.sub(r"[^a-z0-9]", "-", f"{recipe_name}-{subject}".lower())
    ours = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [flow_run.id]}, "key": {"any_": [key]}}
    )
    with get_client(sync_client=True) as client:
        if found := client.read_artifacts(artifact_filter=ours):
            content = ArtifactUpdate(data=markdown, description=description)
            client.update_artifact(found[0].id, content)
        else:
            create_markdown_artifact(markdown, key=key, description=description)
