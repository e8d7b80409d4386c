"""The courier, from a real outbox to a receiver on loopback."""

import json
import socket
import threading
from contextlib import closing, contextmanager

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedwarden import InputError
from fedwarden.config.settings import load_settings
from fedwarden.stores import SqliteStore
from fedwarden_serving.events import Event, EventHeader, Kind
from fedwarden_serving.webhook import WebhookSender
from fedwarden_serving.webhook_endpoint import WebhookEndpoint, WebhookSettings, retry_after_seconds
from support.certs import Certs
from support.commands import fedwarden
from support.inbox import SECRET, Inbox
from support.records import SCREENING
from support.waiting import wait_until


def body(message):
    return Event(Kind.HELD, "f", message).encode()


def messages(events):
    return [event["data"]["message"] for event in events]


@contextmanager
def sending(receiver, *bodies):
    with closing(SqliteStore()) as outbox:
        outbox.record_screening("f", "a", SCREENING, outgoing=bodies)
        with closing(WebhookSender("test", outbox, receiver)):
            yield outbox


def test_events_keep_their_order_and_their_ids_through_a_receivers_failures():
    statuses = iter([503, 200, 429])
    with (
        Inbox(lambda event: (next(statuses, 200), {})) as inbox,
        sending(inbox.receiver(), *map(body, "abc")) as outbox,
    ):
        wait_until(lambda: not outbox.backlog())
    assert messages(inbox.attempts) == list("aabbc")
    assert len({event["id"] for event in inbox.attempts}) == 3


@pytest.mark.parametrize("count", [1, 45])
def test_events_that_are_refused_are_kept_and_hold_up_no_other(count):
    refused = [str(number) for number in range(count)]
    with (
        Inbox(lambda event: (400 if event["data"]["message"] in refused else 200, {})) as inbox,
        sending(inbox.receiver(), *map(body, refused), body("last")) as outbox,
    ):
        wait_until(lambda: inbox.events)
        inbox.answer = lambda event: (200, {})
        wait_until(lambda: not outbox.backlog())
    assert messages(inbox.events) == ["last", *refused]


@pytest.mark.parametrize("status", [302, 307])
def test_neither_a_redirect_nor_a_proxy_takes_an_event_elsewhere(status, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as other:
        elsewhere = f"http://127.0.0.1:{other.getsockname()[1]}/"
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        with (
            Inbox(lambda event: (status, {"location": elsewhere})) as inbox,
            sending(inbox.receiver(), body("a")) as outbox,
        ):
            wait_until(lambda: "redirects are not followed" in caplog.text)
            assert outbox.backlog() == 1
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert "token-in-the-path" not in caplog.text


def test_after_410_nothing_is_sent_and_the_events_wait_for_another_address(caplog):
    with Inbox(lambda event: (410, {})) as gone, closing(SqliteStore()) as outbox, Inbox() as inbox:
        outbox.record_screening("f", "a", SCREENING, outgoing=list(map(body, "ab")))
        with closing(WebhookSender("test", outbox, gone.receiver())):  # Closing tries once more.
            wait_until(lambda: "answered 410 Gone" in caplog.text)
        with closing(WebhookSender("test", outbox, inbox.receiver())):
            wait_until(lambda: not outbox.backlog())
    assert (messages(gone.attempts), messages(inbox.events)) == (["a"], ["a", "b"])


@pytest.mark.parametrize(
    ("status", "wait"), [(429, "3600"), (503, "Fri, 31 Dec 2100 23:59:59 GMT"), (403, "3600")]
)
def test_nothing_is_sent_while_retry_after_lasts(status, wait, caplog):
    with (
        Inbox(lambda event: (status, {"Retry-After": wait})) as inbox,
        sending(inbox.receiver(), *map(body, "ab")),
    ):
        wait_until(lambda: "by Retry-After" in caplog.text)
    assert messages(inbox.attempts) == ["a"]


def test_events_go_on_once_retry_after_has_passed():
    answers = iter([(429, {"Retry-After": "2"})])
    with (
        Inbox(lambda event: next(answers, (200, {"Retry-After": "3600"}))) as inbox,
        sending(inbox.receiver(), *map(body, "ab")) as outbox,
    ):
        wait_until(lambda: not outbox.backlog())
    assert messages(inbox.attempts) == list("aab")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text() | st.integers().map(str))
@example("Thu, 01 Jan 99999999999999 00:00:00 GMT")
@example("9" * 400)
def test_no_retry_after_stops_the_sender_or_silences_it_beyond_a_day(header):
    assert 0 <= retry_after_seconds(header, 0) <= 86_400
    assert retry_after_seconds("Thu, 01 Jan 1970 00:02:00 GMT", 30) == 90


def test_a_receiver_that_hangs_is_tried_again():
    def hangs_once(event):
        if len(inbox.attempts) == 1:
            ended.wait()
        return 200, {}

    ended = threading.Event()
    with Inbox(hangs_once) as inbox, sending(inbox.receiver(timeout_seconds=0.5), body("a")):
        wait_until(lambda: inbox.events)
        assert len(inbox.attempts) >= 2
        ended.set()


def test_an_old_or_damaged_event_is_dropped_with_a_word(caplog):
    old = json.dumps(json.loads(body("old")) | {"timestamp": "2020-01-01T00:00:00+00:00"}).encode()
    with Inbox() as inbox, sending(inbox.receiver(), old, b"\xff{", b"[]", body("new")) as outbox:
        wait_until(lambda: not outbox.backlog())
    assert messages(inbox.attempts) == ["new"]
    assert caplog.text.count("webhook_dropped") == 3
    assert "keep_hours = 72" in caplog.text


def test_over_https_the_receivers_certificate_is_checked(tmp_path, caplog):
    tls = Certs(tmp_path).issue("receiver", "service")
    with Inbox(tls=tls) as inbox:
        with sending(inbox.receiver(), body("a")):
            wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
        with sending(inbox.receiver(ca=tls.ca), body("b")):
            wait_until(lambda: inbox.events)
    assert messages(inbox.attempts) == ["b"]
    with pytest.raises(InputError, match=r"Cannot use webhook\.ca"):
        inbox.receiver(ca=tls.key)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.characters()))
def test_any_text_stays_text_in_a_body(text):
    encoded = Event(Kind.EXCLUDED, text, text, {"client": text}).encode()
    assert encoded.isascii()
    assert json.loads(encoded)["data"] == dict.fromkeys(["federation", "message", "client"], text)
    assert EventHeader.of(encoded).kind == "client.excluded"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"url": "receiver.example/hunter2"}, "must look like https://"),
        ({"url": "file:///hunter2"}, "must look like https://"),
        ({"url": "https:///hunter2"}, "must look like https://"),
        ({"url": "https://receiver.example:hunter2/"}, "must look like https://"),
        ({"url": "https://receiver.example/hunter2\r\nx: y"}, "without spaces"),
        ({"url": "https://ops:hunter2@receiver.example/"}, "no user or password"),
        ({"url": "http://receiver.example/hunter2"}, "insecure = true"),
        ({"url": "http://localhost/hunter2", "ca": "ca.crt"}, "ca needs"),
        ({"secret": "hunter2"}, "at least 24 bytes"),
        ({"secret": "hunter2 is no base64, however long it is!"}, "at least 24 bytes"),
        ({"secret": None}, "give both"),
        ({"url": None}, "give both"),
    ],
)
def test_a_mistake_in_the_settings_is_named_without_the_address_or_the_key(changes, named):
    given = {"url": "https://receiver.example/hunter2", "secret": SECRET} | changes
    with pytest.raises(InputError, match=named) as refusal:
        load_settings(WebhookSettings, "webhook", **given)
    assert "hunter2" not in str(refusal.value)


def test_a_key_is_read_however_it_was_copied():
    bare = SECRET.removeprefix("whsec_")
    with Inbox() as inbox:
        for secret in (bare, f"{bare}\n", bare.rstrip("=")):
            receiver = WebhookEndpoint(WebhookSettings(url=f"{inbox.url}\n", secret=secret))
            assert receiver.post(EventHeader.of(sent := body("a")).id, sent) == 204


def test_check_names_the_host_and_sends_nothing(tmp_path):
    with Inbox() as inbox:
        config = tmp_path / "settings.toml"
        config.write_text(f'[webhook]\nurl = "{inbox.url}"\nsecret = "{SECRET}"\n')
        result = fedwarden("check --json -c", config)
    assert (result.code, inbox.attempts) == (0, [])
    assert f"Events go to {inbox.address};" in result.out
    assert "token-in-the-path" not in result.out
