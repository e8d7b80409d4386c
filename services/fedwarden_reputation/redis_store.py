"""Reputations in Redis. Each federation has the same five keys, whatever its size:

    fedwarden:{NAME}:state        hash: revision, record, step, lineage, keys, pruned
    fedwarden:{NAME}:clients      hash: record:ID, memory:ID, screening:ID, embedding:ID
    fedwarden:{NAME}:ids          sorted set of the ids, for paging
    fedwarden:{NAME}:history      hash: review:REQUEST_ID or action:REVISION
    fedwarden:{NAME}:revisions    sorted set of the history's fields, by revision

NAME is percent-encoded, the values are the messages of `record.proto`, and `fedwarden:format`
holds the version of this layout. A record's memory and a screening's embedding lie apart from
the rest, so that looking up standings moves a few bytes a client.

The list `fedwarden:outbox` has the events that wait for the webhook, and `fedwarden:outbox:turn`
exists while a replica sends them.

Redis evicts and deletes a key at a time. So `keys` counts the other four that existed at the last
step, and with fewer the federation reads as one that has lost its own position.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from google.protobuf.message import DecodeError

from fedwarden.errors import FormatError, UnavailableError, check_format, needs_extra
from fedwarden.stores import messages
from fedwarden.stores.base import FORMAT_VERSION, conflict
from fedwarden.stores.lineage import Lineage
from fedwarden.stores.migrations import migrate_redis
from fedwarden.stores.records import Action, Change, Entry, Snapshot
from fedwarden.v1 import lineage_pb2, record_pb2, verdict_pb2
from fedwarden.verdicts import Ruling, Screening
from fedwarden.wire.verdicts import SCREENING
from fedwarden_reputation.redis_url import RedisEndpoint

with needs_extra("reputation"):
    import redis

_FORMAT_KEY = "fedwarden:format"
_OUTBOX_KEY = "fedwarden:outbox"
_IDS_PER_COMMAND = 250
_EVERYTHING = 2**32
"""More entries than one Redis key can hold."""
_STATE = ("record", "lineage", "keys")
_KINDS = ("record", "screening", "memory", "embedding")

# Returns nil, or the stored revision on a conflict. Redis refuses a script for want of memory only
# at its first write, so that is one which needs some. A lowered retention is reached over several
# commits, so that none of them holds Redis for long. Up to `pruned`, only actions are left.
_COMMIT = """
local state, clients, ids, history, revisions, format, outbox = unpack(KEYS)
local expected, revision, record, retention, version, count = unpack(ARGV, 1, 6)
local lineage, expected_step, step, restores = unpack(ARGV, 7, 10)
local stored = redis.call('HGET', state, 'revision') or '0'
local stepped = step ~= '' and (redis.call('HGET', state, 'step') or '0') ~= expected_step
if stored ~= expected or stepped then return stored end
redis.call('HSET', state, 'revision', revision, 'record', record)
redis.call('SETNX', format, version)
if restores == '1' then
  redis.call('UNLINK', history, revisions)
  redis.call('HDEL', state, 'pruned')
end
local entries = 11 + 3 * count
for i = 11, entries - 1, 3 do
  redis.call('HSET', clients, 'record:' .. ARGV[i], ARGV[i + 1], 'memory:' .. ARGV[i], ARGV[i + 2])
  redis.call('ZADD', ids, 0, ARGV[i])
end
local outgoing = #ARGV - ARGV[#ARGV]
for i = outgoing, #ARGV - 1 do redis.call('RPUSH', outbox, ARGV[i]) end
for i = entries, outgoing - 1, 3 do
  redis.call('HSET', history, ARGV[i], ARGV[i + 2])
  redis.call('ZADD', revisions, ARGV[i + 1], ARGV[i])
end
local edge = redis.call('ZREVRANGE', revisions, retention, retention, 'WITHSCORES')[2]
if edge then
  local pruned = '(' .. (redis.call('HGET', state, 'pruned') or '0')
  local old = redis.call('ZRANGEBYSCORE', revisions, pruned, edge, 'WITHSCORES', 'LIMIT', 0, 1000)
  for i = 1, #old, 2 do
    if old[i]:sub(1, 7) == 'review:' then
      redis.call('HDEL', history, old[i])
      redis.call('ZREM', revisions, old[i])
    end
  end
  if #old > 0 then redis.call('HSET', state, 'pruned', old[#old]) end
end
if step ~= '' then
  local keys = redis.call('EXISTS', clients, ids, history, revisions)
  redis.call('HSET', state, 'lineage', lineage, 'step', step, 'keys', keys)
end
"""


class _Keys(NamedTuple):
    state: str
    clients: str
    ids: str
    history: str
    revisions: str

    @classmethod
    def of(cls, federation: str) -> "_Keys":
        return cls(*(f"fedwarden:{{{quote(federation, safe='')}}}:{key}" for key in cls._fields))


class RedisStore:
    """A `Store` in one Redis database. It connects on first use, and again after a failure."""

    def __init__(
        self,
        url: str,
        *,
        password: str | None = None,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        retention: int | None = None,
    ) -> None:
        self._retention = retention or _EVERYTHING
        endpoint = RedisEndpoint(url, password, ca, cert, key)
        self.name = endpoint.name
        self._redis, self._probe = endpoint.client(timeout=30), endpoint.client(timeout=2)
        self._commit = self._redis.register_script(_COMMIT)
        self._migrating = threading.Lock()

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        keys, kinds = _Keys.of(federation), _KINDS[:2] if brief else _KINDS
        clients, screenings = {}, {}
        with self._current_format():
            # Not a transaction: between the batches, Redis serves other callers.
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.hmget(keys.state, _STATE).exists(*keys[1:])
            pipeline.hget(keys.history, f"review:{request_id}")
            for start in range(0, len(client_ids), _IDS_PER_COMMAND):
                batch = client_ids[start : start + _IDS_PER_COMMAND]
                pipeline.hmget(keys.clients, [f"{kind}:{name}" for name in batch for kind in kinds])
            (state, lineage, counted), present, recorded, *batches = pipeline.execute()
            values = itertools.chain.from_iterable(batches)
            for name in client_ids:
                record, screening, *bulk = itertools.islice(values, len(kinds))
                memory, embedding = bulk or (None, None)
                if record is not None:
                    client = record_pb2.ClientRecord.FromString(record + (memory or b""))
                    clients[name] = messages.CLIENT.decode(client)
                if screening is not None:
                    judged = verdict_pb2.Screening.FromString(screening + (embedding or b""))
                    screenings[name] = SCREENING.decode(judged)
            stored = record_pb2.FederationRecord.FromString(state or b"")
            return Snapshot(
                messages.FEDERATION.decode(stored),
                clients,
                screenings,
                _entry(recorded) if request_id and recorded else None,
                _lineage(lineage, stored.revision, whole=present >= int(counted or 0)),
            )

    def commit(self, federation: str, change: Change, *, outgoing: Sequence[bytes] = ()) -> None:
        lineage = change.lineage
        arguments: list[int | str | bytes] = [
            change.expected_revision,
            change.federation.revision,
            messages.FEDERATION.encode(change.federation).SerializeToString(),
            self._retention,
            FORMAT_VERSION,
            len(change.clients),
            messages.LINEAGE.encode(lineage or Lineage()).SerializeToString(),
            change.expected_step,
            lineage.step if lineage else "",
            int(change.restores),
        ]
        for name, record in change.clients.items():
            arguments += [name, *_split_off(messages.CLIENT.encode(record), "memory")]
        older, latest = change.entries[: -self._retention], change.entries[-self._retention :]
        for entry in (*(each for each in older if isinstance(each.event, Action)), *latest):
            field = f"action:{entry.revision}"
            if isinstance(entry.event, Ruling):
                field = f"review:{entry.event.request_id}"
            arguments += [field, entry.revision, messages.ENTRY.encode(entry).SerializeToString()]
        arguments += [*outgoing, len(outgoing)]
        with self._current_format():
            stored = self._commit([*_Keys.of(federation), _FORMAT_KEY, _OUTBOX_KEY], arguments)
        if stored is not None:
            raise conflict(federation, int(stored), change)

    def record_screening(
        self,
        federation: str,
        client_id: str,
        screening: Screening,
        *,
        outgoing: Sequence[bytes] = (),
    ) -> None:
        keys = _Keys.of(federation)
        data, embedding = _split_off(SCREENING.encode(screening), "embedding")
        with self._current_format():
            transaction = self._redis.pipeline().setnx(_FORMAT_KEY, FORMAT_VERSION)
            transaction.hset(keys.clients, f"screening:{client_id}", data)
            transaction.hset(keys.clients, f"embedding:{client_id}", embedding)
            if outgoing:
                transaction.rpush(_OUTBOX_KEY, *outgoing)
            transaction.zadd(keys.ids, {client_id: 0}).execute()

    def client_ids(self, federation: str, after: str = "", limit: int = 1000) -> list[str]:
        key = _Keys.of(federation).ids
        with self._current_format():
            names = self._redis.zrangebylex(key, f"({after}", "+", 0, limit)
        return [name.decode() for name in names]

    def history(self, federation: str, after: int = 0, limit: int = 100) -> list[Entry]:
        keys = _Keys.of(federation)
        with self._current_format():
            pipeline = self._redis.pipeline(transaction=False)
            for field in self._redis.zrangebyscore(keys.revisions, f"({after}", "+inf", 0, limit):
                pipeline.hget(keys.history, field)
            # An entry can be pruned between the two reads.
            return [_entry(data) for data in pipeline.execute() if data is not None]

    def backlog(self) -> int:
        with self._current_format():
            return int(self._redis.llen(_OUTBOX_KEY))

    @contextmanager
    def outgoing(self, limit: int, seconds: float) -> Iterator[list[bytes]]:
        turn = self._redis.lock(f"{_OUTBOX_KEY}:turn", timeout=seconds, blocking=False)
        with self._current_format(), ExitStack() as stack:
            bodies = []
            if turn.acquire():
                stack.callback(turn.release)
                bodies = self._redis.lrange(_OUTBOX_KEY, 0, limit - 1)
            yield bodies

    def dismiss(self, body: bytes) -> None:
        with self._current_format():
            self._redis.lrem(_OUTBOX_KEY, 1, body)

    def check(self) -> None:
        """Raise, within seconds, unless Redis would take a write. It writes nothing."""
        with self._errors():
            self._version(self._probe)
            self._probe.set("fedwarden:absent", "", xx=True)

    def close(self) -> None:
        self._redis.close()
        self._probe.close()

    def _version(self, client: Any) -> int:
        """The format of the data, unless it is a newer one. An empty Redis has the current."""
        version = client.get(_FORMAT_KEY) or b"%d" % FORMAT_VERSION
        if not version.isdigit():
            raise FormatError(f"{self.name} is damaged: {_FORMAT_KEY} is not a number.")
        check_format(int(version), FORMAT_VERSION, f"The data of {self.name}")
        return int(version)

    @contextmanager
    def _current_format(self) -> Iterator[None]:
        """Around every use, since Redis can be restored from a backup while this process runs."""
        with self._errors():
            if self._version(self._redis) < FORMAT_VERSION:
                with self._migrating:  # A long history takes a while, so other calls wait.
                    if self._version(self._redis) < FORMAT_VERSION:
                        migrate_redis(self._redis, _FORMAT_KEY)
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            # After a failover, the pooled connections lead to a replica that keeps them open.
            for client in (self._redis, self._probe):
                client.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(f"{self.name} cannot be used: {error}") from error
        except DecodeError as error:
            raise FormatError(
                f"{self.name} holds a damaged record: {error}. Delete the federation's keys, and "
                "restore a backup with `fedwarden reputation import FILE`."
            ) from error


def _lineage(data: bytes | None, revision: int, *, whole: bool) -> Lineage:
    lineage = messages.LINEAGE.decode(lineage_pb2.Lineage.FromString(data or b""))
    if whole:
        return lineage
    return Lineage(step=lineage.step, missed=lineage.missed or (lineage.position(revision),))


def _entry(data: bytes) -> Entry:
    return messages.ENTRY.decode(record_pb2.Entry.FromString(data))


def _split_off(message: Any, field: str) -> tuple[bytes, bytes]:
    """The message without a field, and that field alone. Joined, they parse as the whole."""
    alone = type(message)(**{field: getattr(message, field)}).SerializeToString()
    message.ClearField(field)
    return message.SerializeToString(), alone
