"""Recording a review exactly once, and answering a repeated request from its record."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fedwarden.review.fingerprint import is_sketch_of, sketch
from fedwarden.review.reviewer import OTHER_CLEAN_SET, Judgement, RoundReview, reused
from fedwarden.stores import Store
from fedwarden.stores.records import Change, Entry, Snapshot
from fedwarden.verdicts import Ruling


@dataclass(frozen=True)
class Recorder:
    """An entry's digest is the round's fingerprint and, if it has a correction, what that needs."""

    store: Store
    federation: str
    clock: Callable[[], float]
    clean_digest: str

    def read(self, client_ids: Sequence[str], request_id: str) -> Snapshot:
        return self.store.read(self.federation, client_ids, request_id)

    def commit(self, snapshot: Snapshot, judged: Judgement, content: str) -> None:
        """Raises a `ConflictError` if the store has moved on since the snapshot."""
        ruling, federation, digest = judged.ruling, judged.federation, content
        if content and ruling.coefficients:
            digest += f"/{self.clean_digest}/{json.dumps(sketch(ruling.correction or {}))}"
        recorded = replace(ruling, correction=None)
        entry = Entry(federation.revision, self.clock(), recorded, digest, judged.evidence_version)
        change = Change(snapshot.federation.revision, federation, judged.clients, (entry,))
        self.store.commit(self.federation, change)

    def repeated(
        self, entry: Entry, is_same: Callable[[str], bool], review: Callable[[], RoundReview]
    ) -> Ruling:
        """The recorded ruling with its correction. Nothing is measured of another round."""
        recorded = entry.event
        assert isinstance(recorded, Ruling)
        judged, clean, sketched, *_ = *entry.digest.split("/"), "", ""
        if not is_same(judged):
            raise reused(recorded, "which had other content")
        if clean and clean != self.clean_digest:
            raise reused(recorded, OTHER_CLEAN_SET)
        ruling = review().corrected(recorded)
        if sketched and not is_sketch_of(json.loads(sketched), ruling.correction or {}):
            raise reused(recorded, "whose repairs were made with another model or loss")
        return ruling
