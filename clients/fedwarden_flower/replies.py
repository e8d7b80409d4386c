"""Reading replies of the Message API. Flower ends the run on one that differs from the others."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from fedwarden import Reason, Update
from fedwarden.tensors import Arrays
from fedwarden_flower.npy import STYPE, encode
from fedwarden_flower.reviewed_round import read_update


def blobs(record: ArrayRecord) -> list[tuple[str, bytes]]:
    return [(name, array.data) for name, array in record.items()]


def as_record(arrays: Arrays) -> ArrayRecord:
    record, dtypes = ArrayRecord(), cache(str)  # NumPy is slow to name a dtype.
    for name, array in arrays.items():
        record[name] = Array(dtypes(array.dtype), array.shape, STYPE, encode(array))
    return record


def align_metrics(replies: Sequence[Message]) -> None:
    """Give replies with the same records the metrics that most of them have, and no others.

    A value that is missing, of another length or not finite becomes the median of the rest.
    """
    for name in list(replies[0].content.metric_records):
        records = [reply.content.metric_records[name] for reply in replies]
        valid = [
            {(key, np.shape(value)): value for key, value in record.items() if _finite(value)}
            for record in records
        ]
        majority = {
            form: np.median([own[form] for own in valid if form in own], axis=0).tolist()
            for form, count in Counter(form for own in valid for form in own).items()
            if count > len(replies) / 2
        }
        for reply, own in zip(replies, valid, strict=True):
            metrics = {form[0]: own.get(form, median) for form, median in majority.items()}
            reply.content[name] = MetricRecord(metrics)


class ReplyFormat:
    """Where a reply keeps its model and its number of examples."""

    def __init__(self, arrayrecord_key: str, weighted_by_key: str) -> None:
        self._arrays, self._count = arrayrecord_key, weighted_by_key

    def updates(self, client_ids: Sequence[str], replies: Sequence[Message]) -> list[Update]:
        """One update for each reply, with a fault where the reply is of no use."""
        contents = [reply.content for reply in replies]
        faults = [self._fault(content) for content in contents]
        valid = [content for content, fault in zip(contents, faults, strict=True) if not fault]
        majority = _most_common(_record_names, valid)
        updates = []
        for client_id, content, fault in zip(client_ids, contents, faults, strict=True):
            if not fault and (form := _record_names(content)) != majority:
                fault = f"Its records are {form!r:.300}, and most replies' are {majority!r:.300}."
            if fault:
                updates.append(Update(client_id, {}, fault=Reason("bad_reply", fault)))
            else:
                record = content.array_records[self._model_key(content)]
                updates.append(read_update(client_id, blobs(record), self._examples(content)))
        return updates

    def evaluations(self, replies: Sequence[Message]) -> list[Message]:
        """The replies whose metrics Flower can average."""
        with_examples = [
            reply
            for reply in replies
            if isinstance(count := self._examples(reply.content), int | float)
            and 0 < count < np.inf
        ]
        majority = _most_common(_metric_shapes, [reply.content for reply in with_examples])
        return [reply for reply in with_examples if _metric_shapes(reply.content) == majority]

    def rewritten(self, reply: Message, arrays: Arrays, weight: float) -> Message:
        """A copy of the reply with these tensors and this weight."""
        content = RecordDict(dict(reply.content))
        content[self._model_key(content)] = as_record(arrays)
        for key, metrics in reply.content.metric_records.items():
            if self._count in metrics:
                content[key] = MetricRecord({**metrics, self._count: weight})
        return Message(content=content, metadata=reply.metadata)  # type: ignore[call-overload,no-any-return]

    def _fault(self, content: RecordDict) -> str | None:
        if self._model_key(content) not in content.array_records:
            return f"It has no ArrayRecord {self._arrays!r}."
        if self._examples(content) is None:
            return f"It has no MetricRecord with {self._count!r}."
        return None

    def _model_key(self, content: RecordDict) -> str:
        keys = list(content.array_records)
        return keys[0] if len(keys) == 1 else self._arrays

    def _examples(self, content: RecordDict) -> Any:
        records = content.metric_records.values()
        return next((record[self._count] for record in records if self._count in record), None)


def _finite(value: Any) -> bool:
    return bool(np.isfinite(np.asarray(value, float)).all())


def _record_names(content: RecordDict) -> Hashable:
    """The names of the array records and of the metric records."""
    return tuple(sorted(content.array_records)), tuple(sorted(content.metric_records))


def _metric_shapes(content: RecordDict) -> Hashable:
    """The same, with the names of the metrics and the lengths of lists."""
    metrics = frozenset(
        (name, key, np.shape(value))
        for name, record in content.metric_records.items()
        for key, value in record.items()
    )
    return _record_names(content), metrics


def _most_common(
    form: Callable[[RecordDict], Hashable], contents: Sequence[RecordDict]
) -> Hashable:
    return Counter(map(form, contents)).most_common(1)[0][0] if contents else None
