"""Uploads take turns, and a stalled one does not keep its turn."""

import asyncio
import threading
import time

from fedwarden_aggregator import upload_limiter
from fedwarden_aggregator.upload_limiter import UploadLimiter
from fedwarden_worker import session
from support.federation import InProcess, in_background
from support.waiting import wait_until


def test_a_slot_is_kept_through_a_slow_disk_and_lost_to_a_slow_worker(monkeypatch):
    monkeypatch.setattr(upload_limiter, "_IDLE_SECONDS", 0.01)

    async def most_at_once(slow_worker):
        one, inside, counts = UploadLimiter(1), set(), []

        async def upload(name):
            async with one.acquire() as slot:
                inside.add(name)
                counts.append(len(inside))
                with slot.waiting():
                    while slow_worker and len(counts) < 3:
                        await asyncio.sleep(0.01)
                await asyncio.sleep(0.05)
                inside.remove(name)

        await asyncio.gather(*map(upload, "abc"))
        return max(counts)

    assert asyncio.run(most_at_once(slow_worker=False)) == 1
    assert asyncio.run(most_at_once(slow_worker=True)) == 3


def test_a_worker_sends_no_chunk_before_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(upload_limiter, "_IDLE_SECONDS", 1000)
    sending, cut = threading.Event(), session.framed_chunks
    monkeypatch.setattr(session, "framed_chunks", lambda *given: sending.set() or cut(*given))
    with InProcess(tmp_path, concurrent_uploads=1) as federation:
        first, second, _ = federation.sites("abc")
        ahead, result = first.stall(first.train()), second.train()
        wait_until(lambda: federation.spooled("*.partial"))
        queued = in_background(lambda: second.submit(result))
        time.sleep(0.5)
        assert not sending.is_set()

        ahead.cancel()
        assert queued.result(120)
