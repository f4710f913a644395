"""The webhook's retries, against a real receiver."""

import logging

import pytest
from webhook_receiver import webhook_receiver

from corpusmill.tasks import webhook


@pytest.fixture
def send(monkeypatch, caplog):
    """Sends one message to a receiver that refuses it at first. Returns the receiver."""
    monkeypatch.setattr(webhook, "_RETRY_DELAYS", [0] * len(webhook._RETRY_DELAYS))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(webhook.logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, webhook.logger.name)

    def sent(*refusals):
        with webhook_receiver(*refusals) as receiver:
            monkeypatch.setenv("CORPUSMILL_WEBHOOK", receiver.url)
            webhook.notify("failed", "tickets", None, "The run failed.", reason="No rows.")
        logged = [record for record in caplog.records if record.name == webhook.logger.name]
        assert not any("hunter2" in record.getMessage() for record in logged)
        return receiver

    return sent


def test_a_message_arrives_once_after_temporary_failures(send):
    receiver = send(None, 503, 429, 408, 500)
    (message,) = receiver.accepted
    assert receiver.attempts == [message] * 6
    assert (message["text"], message["reason"]) == ("tickets: The run failed.", "No rows.")


def test_a_refusal_that_will_not_pass_is_not_tried_again(send, caplog):
    assert len(send(404).attempts) == 1
    assert "The webhook failed: 404. It was not told of `failed`." in caplog.messages


def test_a_receiver_that_stays_down_is_given_up(send, caplog):
    receiver = send(*[500] * 20)
    assert (len(receiver.attempts), receiver.accepted) == (7, [])
    assert "The webhook failed: 500. It was not told of `failed`." in caplog.messages
