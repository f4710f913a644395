"""Webhook messages about runs and workers that have vanished, and so cannot report themselves.

`up` sends them for its own server, with retries. Any other server sends them through automations,
because no process of ours may be left there.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from string import Template
from uuid import UUID

from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.actions import CallWebhook
from prefect.events.filters import EventFilter
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.events.schemas.events import Event
from prefect.types import SecretDict
from pydantic import SecretStr

from corpusmill.deployments.pools import CPU_POOL, GPU_POOL
from corpusmill.deployments.recovery import GPU_TAG, LOST_RUN_MESSAGES, RECIPE_TAG
from corpusmill.flows.embedded import in_own_server
from corpusmill.tasks.webhook import FORMAT, notify, webhook_url
from corpusmill.utils.errors import RunError
from corpusmill.utils.loopback import stack_server

logger = logging.getLogger(__name__)

_POLL_SECONDS = 10
# The server stores events in batches, so one can appear later than a newer one.
_LATE_EVENTS = timedelta(minutes=5)
_ENDINGS = {"prefect.flow-run.Crashed", "prefect.flow-run.Failed"}
_MESSAGE = "prefect.state-message"
_TAGS = [f"prefect.tag.{RECIPE_TAG}", f"prefect.tag.{GPU_TAG}"]

# Jinja templates, which Prefect's server fills in. They give the messages that `notify` would.
_LOST_RUN = Template("""\
{%- set on_gpu = "$gpu_tag" in flow_run.tags -%}
{%- set recipe = deployment.name[:-4] if on_gpu else deployment.name -%}
{%- set ending = flow_run.state.name | lower -%}
{%- set headline = ("The GPU run " if on_gpu else "The run ") ~ ending ~ "." -%}
{%- set page = flow_run | ui_url -%}
{{ {"format": $format, "id": event.id | string, "event": ending, "recipe": recipe,
    "text": (recipe ~ ": " ~ headline ~ " " ~ (page or "")) | trim, "prefect_url": page,
    "reason": flow_run.state.message} | tojson }}""")
_NO_WORKER = Template("""\
{%- set reason = "The pool " ~ event.resource.name ~ " has no worker." -%}
{{ {"format": $format, "id": event.id | string, "event": "no_worker", "recipe": none,
    "text": "corpusmill: " ~ reason, "prefect_url": none, "reason": reason} | tojson }}""")


@contextmanager
def reporting_lost_runs() -> Iterator[None]:
    """For `up`: report the runs that its server finds lost, and a failure of `up` itself."""
    stopped = threading.Event()
    if webhook_url():
        # The context holds the address and the password of the server.
        threading.Thread(target=copy_context().run, args=(_watch, stopped), daemon=True).start()
    try:
        yield
    except RunError as error:
        notify("no_worker", None, None, "`corpusmill up` has stopped.", reason=str(error))
        raise
    finally:
        stopped.set()


def create_alerts(client: SyncPrefectClient) -> None:
    """Make a server other than `up`'s call the webhook. Existing automations keep their edits."""
    url = webhook_url()
    if not url or in_own_server.get() or stack_server(str(client.api_url)):
        return
    headers = SecretDict({"Content-Type": "application/json"})
    webhook = Webhook(url=SecretStr(url), headers=headers)
    block = webhook.save("corpusmill", overwrite=True)
    assert isinstance(block, UUID)  # Only in async code would it be a coroutine.
    logger.warning("This server now reports every recipe's lost runs to your CORPUSMILL_WEBHOOK.")
    for automation in _automations(block):
        if not client.read_automations_by_name(automation.name):
            client.create_automation(automation)


def _watch(stopped: threading.Event) -> None:
    started = checked = datetime.now(UTC)
    reported: set[UUID] = set()
    while not stopped.wait(_POLL_SECONDS):
        now = datetime.now(UTC)
        try:
            events = _lost_run_events(since=max(started, checked - _LATE_EVENTS))
        except Exception:
            continue  # `up` is restarting the server, which keeps the events.
        checked = now
        for event in events:
            if event.id not in reported:
                reported.add(event.id)
                _report(event)


def _lost_run_events(since: datetime) -> list[Event]:
    lost = EventFilter.model_validate(
        {
            "occurred": {"since": since},
            "event": {"name": list(_ENDINGS)},
            "resource": {"labels": {_MESSAGE: LOST_RUN_MESSAGES}},
            "order": "ASC",
        }
    )
    with get_client(sync_client=True) as client:
        page = client.read_events(lost, limit=50)
        events: list[Event] = list(page.events)
        while page.next_page:
            page = client.read_events_page(str(page.next_page))
            events += page.events
    return events


def _report(event: Event) -> None:
    on_gpu = any(related.id == f"prefect.tag.{GPU_TAG}" for related in event.related)
    deployment = event.resource_in_role.get("deployment")
    recipe = deployment.name if deployment else None
    if recipe and on_gpu:
        recipe = recipe.removesuffix("-gpu")
    ending = event.event.rpartition(".")[2].lower()
    headline = f"The GPU run {ending}." if on_gpu else f"The run {ending}."
    flow_run_id = event.resource.id.rpartition(".")[2]
    notify(ending, recipe, flow_run_id, headline, reason=event.resource[_MESSAGE])


def _automations(block: UUID) -> list[AutomationCore]:
    lost_run = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*", _MESSAGE: LOST_RUN_MESSAGES},
        match_related={"prefect.resource.id": _TAGS},
        for_each={"prefect.resource.id"},
        expect=_ENDINGS,
    )
    no_worker = EventTrigger(
        match={"prefect.resource.name": [CPU_POOL, GPU_POOL]},
        for_each={"prefect.resource.id"},
        expect={"prefect.work-pool.not-ready"},
    )
    automations = []
    for subject, trigger, template in (
        ("a lost run", lost_run, _LOST_RUN),
        ("a pool without a worker", no_worker, _NO_WORKER),
    ):
        payload = template.substitute(format=FORMAT, gpu_tag=GPU_TAG)
        action = CallWebhook(block_document_id=block, payload=payload)
        name = f"corpusmill: report {subject}"
        automations.append(AutomationCore(name=name, trigger=trigger, actions=[action]))
    return automations
