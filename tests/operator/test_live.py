"""`fedwarden dashboard` as a process, watched from headless Chromium."""

import http.client
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from benchmarks.ports import free_address
from playwright.sync_api import expect

from fedwarden.stores import SqliteStore
from fedwarden.stores.remote import RemoteStore
from support.certs import Certs, tls_table, tls_variables
from support.commands import fedwarden
from support.detector import reputation
from support.federation import InProcess, backwards
from support.histories import crowd
from support.pages import (
    click_cell,
    map_extent,
    painted,
    point_at,
    row_labels,
    traces,
    x_range,
    zoom_chart,
    zoom_map,
)
from support.proxy import proxy
from support.records import review_change
from support.redis_server import RedisServer
from support.rounds import POISONER, SITES, Rounds
from support.waiting import wait_until

AS_OF = r"as of \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


@contextmanager
def dashboard(*arguments, listen="127.0.0.1:0", **variables):
    """Yields its address and its process. It must stop cleanly, having printed no error."""
    command = [sys.executable, "-m", "fedwarden_cli", "dashboard", "--listen", listen]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *arguments], env=os.environ | variables, **pipes) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def expect_round(page, number):
    expect(page.locator("#summary")).to_contain_text(f"Round {number}: ")
    expect(page.locator("#live")).to_have_text(re.compile(f"Live, {AS_OF}"))
    expect(page.locator("#notices")).to_be_empty()


def scored_by_the_detector():
    Path("model.py").write_text("import torch\ndef make(): return torch.nn.Linear(32, 8)\n")
    np.savez("test.npz", x=np.eye(32, dtype=np.float32), y=np.arange(32) % 8)
    return {"model": "model.py:make", "test_set": "test.npz", "policy": "triguard"}


@pytest.mark.slow
def test_the_page_follows_a_federation_and_outlasts_each_of_its_services(page, tmp_path):
    notices = page.locator("#notices")
    with ExitStack() as stack:
        options = {"rounds": 3, "min_clients": 5, "detector": scored_by_the_detector()}
        federation = stack.enter_context(InProcess(tmp_path, **options))
        places = "--address", federation.detector_address, "--aggregator", federation.address
        url, _ = stack.enter_context(dashboard(*places, FEDWARDEN_OPERATOR__TIMEOUT_SECONDS="3"))

        # The dashboard has read nothing yet, so it has no earlier state to fall back on.
        federation.stop_detector()
        page.goto(url)
        expect(notices.locator("strong")).to_have_text("The federation cannot be read.")
        expect(notices).to_contain_text("Nothing has been read yet. The page keeps trying.")
        federation.start_detector()
        expect(page.locator("#summary")).to_contain_text("Round 1 of 3: waiting")
        expect(page.locator("#map-note")).to_have_text("No update has been reviewed yet.")

        for name in "abcd":
            federation.run_worker(name)
        federation.run_worker("<b>x</b>", backwards)
        expect(page.locator("#summary")).to_contain_text("Finished, after 3 rounds")
        assert (map_extent(page), row_labels(page)[0]) == ((5, 1, 3), "<b>x</b>")
        point_at(page, "<b>x</b>", 3)
        expect(page.locator("#tip")).to_contain_text("low_cosine")
        page.select_option("#client", "b")
        assert fedwarden("ban b --reason '<b>gone</b>'", *places[:2]).code == 0
        expect(page.locator("#standing")).to_contain_text("Reason: <b>gone</b>")

        page.set_viewport_size({"width": 1400, "height": 400})
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        accuracy = traces(page, "#accuracy")
        federation.stop_aggregator()
        expect(notices).to_contain_text(re.compile(f"The aggregator's figures are {AS_OF}"))
        expect(notices).to_be_in_viewport(ratio=1)
        expect(page.locator("header")).not_to_be_in_viewport()
        expect(page.locator("#accuracy")).to_be_visible()
        assert traces(page, "#accuracy") == accuracy
        assert accuracy["Accuracy"][0] == [1, 2, 3]

        federation.stop_detector()
        expect(notices).to_contain_text(re.compile(f"cannot be read. This is the state {AS_OF}"))
        expect(notices.locator("strong")).to_be_in_viewport()
        page.reload()
        expect(page.locator("#live")).to_contain_text("Stale")
        assert map_extent(page) == (5, 1, 3)
        federation.start_detector()
        federation.start_aggregator()
        expect_round(page, 3)
        assert page.locator("body b").count() == 0
        assert page.requested.count(url) == 2
        assert all(each.startswith((url, "data:", "blob:")) for each in page.requested)


def test_new_rounds_move_nothing_that_the_reader_has_set(page):
    with closing(SqliteStore("s.sqlite")) as store:
        (rounds := Rounds(store)).play(6)
        with dashboard("--store", "s.sqlite") as (url, _):
            page.goto(url)
            expect_round(page, 6)
            rows = row_labels(page)
            click_cell(page, POISONER, 2)
            zoom_map(page, 1, 3)
            zoom_chart(page, "curves")
            wait_until(lambda: x_range(page, "curves")[0] > 1)
            ends = x_range(page, "curves")
            page.locator("#verdict li").first.select_text()
            selected = page.evaluate("getSelection().toString()")
            assert "times the median. outsized" in selected

            rounds.sites.append("newcomer")
            rounds.act("ban", SITES[-1])
            rounds.play(2)
            expect_round(page, 8)
            assert (map_extent(page), x_range(page, "curves")) == ((11, 1, 3), ends)
            assert row_labels(page) == [*rows, "newcomer"]
            assert page.evaluate("getSelection().toString()") == selected
            assert [page.input_value(each) for each in ("#client", "#round")] == [POISONER, "2"]

            # A zoom that ends at the newest round does not follow the next one either.
            page.click("#unzoom")
            zoom_map(page, 5, 8)
            rounds.play()
            expect_round(page, 9)
            assert map_extent(page) == (11, 5, 8)
            page.click("#sort")
            assert row_labels(page)[:3] == [POISONER, SITES[-1], "newcomer"]


@pytest.mark.slow
def test_a_hung_dashboard_is_stale_and_another_store_is_loaded_afresh(page):
    listen = free_address()
    with closing(SqliteStore("a.sqlite")) as first, closing(SqliteStore("b.sqlite")) as second:
        Rounds(first).play(3)
        Rounds(second, "vwxyz").play(5)
    with dashboard("--store", "a.sqlite", listen=listen) as (url, process):
        page.goto(url)
        expect_round(page, 3)
        zoom_map(page, 1, 2)
        process.send_signal(signal.SIGSTOP)
        expect(page.locator("#live")).to_have_text(re.compile(f"Stale, {AS_OF}"))
        expect(page.locator("#notices")).to_contain_text("The dashboard does not answer.")
        process.send_signal(signal.SIGCONT)
        expect_round(page, 3)
    expect(page.locator("#live")).to_contain_text("Stale")
    with dashboard("--store", "a.sqlite", listen=listen):
        expect_round(page, 3)
        assert (map_extent(page), page.inner_text("#alerts")) == ((10, 1, 2), "")
    with dashboard("--store", "b.sqlite", listen=listen):
        expect_round(page, 5)
        expect(page.locator("#alerts")).to_contain_text("another history")
        assert (map_extent(page), sorted(row_labels(page))) == ((5, 1, 5), list("vwxyz"))
        assert painted(page, "v") == ["accepted"] * 5


def test_it_reads_redis_over_tls_behind_a_proxy_with_a_path(page, tmp_path):
    certs = Certs(tmp_path / "certs")
    service, operator = certs.issue("reputation", "service"), certs.issue("on-call", "admin")
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis"))
        server = stack.enter_context(reputation(redis_url=redis.url, tls=tls_table(service)))
        rounds = Rounds(stack.enter_context(closing(RemoteStore(server.address, tls=operator))))
        rounds.screen(SITES[0], passes=False)
        rounds.play(2)
        options = "--address", server.address, "--insecure"
        url, _ = stack.enter_context(dashboard(*options, **tls_variables("operator", operator)))
        public = stack.enter_context(proxy(url, "/tools/fedwarden", service))
        stack.callback(page.goto, "about:blank")
        page.goto(public)
        expect_round(page, 2)
        rounds.screen(SITES[0], passes=True)
        rounds.play()
        expect_round(page, 3)
        assert painted(page, SITES[0]) == ["screened_out", "screened_out", "accepted"]
        page.goto(f"{public}/")
        expect_round(page, 3)
    assert all(each.startswith((public, "data:", "blob:")) for each in page.requested)


def test_a_long_history_is_sent_once_and_then_only_its_changes(page):
    with closing(SqliteStore("crowd.sqlite")) as store:
        crowd(store)
        with dashboard("--store", "crowd.sqlite", "--rounds", "200") as (url, _):
            page.goto(url)
            expect(page.locator("#live")).to_contain_text("Live")
            assert map_extent(page) == (200, 1, 200)
            with page.expect_response(lambda each: "after=201" in each.url) as later:
                store.commit("default", review_change(201, ["newcomer"]))
            assert len(later.value.body()) < 200_000
            assert map_extent(page) == (201, 2, 201)
            expect(page.locator("#map-note")).to_contain_text("The rounds before 2 are left out.")


def test_it_only_reads_and_only_under_its_own_name(tmp_path):
    def ask(method, path, **headers):
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

    file = tmp_path / "s.sqlite"
    with closing(SqliteStore(file)) as store:
        store.commit("default", review_change(1))
    before = file.read_bytes()
    with dashboard("--store", file) as (url, _):
        assert ask("GET", "/changes?after=0") == ask("GET", "/", Host="localhost:9000") == 200
        assert ask("GET", "/changes?after=0", Host="elsewhere.example") == 403
        assert {ask(method, "/") for method in ("POST", "PUT", "DELETE")} == {501}
        assert ask("GET", "/../s.sqlite") == 404
        assert ask("GET", "/changes?after=x") == 400
        taken = urlsplit(url).netloc
        assert "--listen" in fedwarden("dashboard --store", file, "--listen", taken).refusal
    assert file.read_bytes() == before
