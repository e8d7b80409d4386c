"""Many workers on one event loop, each with its own connection and the calls that a worker makes.

As threads, a thousand of them would measure Python's lock rather than the aggregator.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import TypeVar

import grpc

from benchmarks.measuring import require
from fedwarden.tensors import Arrays
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.v1.aggregator_pb2_grpc import AggregatorServiceStub
from fedwarden.wire.framing import framed_chunks, framing
from fedwarden.wire.tensors import manifest_of

_T = TypeVar("_T")
_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]
_STUB = framing(AggregatorServiceStub, pb.DESCRIPTOR.services_by_name["AggregatorService"])
_ATTEMPTS = 20
_REPEATED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
"""What a real worker repeats a call for."""


class _Worker:
    def __init__(self, channel: grpc.aio.Channel, name: str, update: Arrays) -> None:
        self._stub, self._name, self._update = _STUB(channel), name, update

    async def join(self) -> None:
        await _patiently(lambda: self._stub.Join(pb.JoinRequest(client_id=self._name)))

    async def work(self) -> None:
        request = pb.AwaitTaskRequest(client_id=self._name)
        while not (task := (await _patiently(lambda: self._stub.AwaitTask(request))).task_id):
            pass
        await _patiently(lambda: self._download(task))
        response = await _patiently(lambda: self._stub.SubmitUpdate(self._parts(task)))
        require(response.receipt == pb.RECEIPT_STORED, "An update was not stored.")

    async def _download(self, task: str) -> None:
        async for _ in self._stub.GetModel(pb.GetModelRequest(client_id=self._name, task_id=task)):
            pass

    def _parts(self, task: str) -> Iterator[pb.SubmitUpdateRequest]:
        header = pb.SubmissionHeader(
            client_id=self._name, task_id=task, num_examples=100, manifest=manifest_of(self._update)
        )
        yield pb.SubmitUpdateRequest(header=header)
        yield from framed_chunks(pb.SubmitUpdateRequest, self._update)


async def play(address: str, updates: Sequence[Arrays], mark: Callable[[], object]) -> None:
    """All but one join and wait, and the last opens the round.

    `mark` is called just before that, and when every update has its receipt.
    """
    async with AsyncExitStack() as stack:
        workers = []
        for number, update in enumerate(updates):
            channel = await stack.enter_async_context(grpc.aio.insecure_channel(address, _OPTIONS))
            workers.append(_Worker(channel, f"worker-{number}", update))
        *others, last = workers
        for start in range(0, len(others), 50):
            await asyncio.gather(*(worker.join() for worker in others[start : start + 50]))
        waiting = [asyncio.create_task(worker.work()) for worker in others]
        await asyncio.sleep(len(others) / 200)  # For their long polls to arrive.
        mark()
        await last.join()
        await asyncio.gather(*waiting, last.work())
        mark()


async def _patiently(call: Callable[[], Awaitable[_T]]) -> _T:
    for _ in range(_ATTEMPTS):
        try:
            return await call()
        except grpc.aio.AioRpcError as error:
            if error.code() not in _REPEATED:
                raise
        await asyncio.sleep(0.5)
    return await call()
