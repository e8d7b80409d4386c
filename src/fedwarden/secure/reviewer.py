"""The detector's part: review a round from its masks, record the ruling, and only then open a sum.

A ruling is recorded once under its request id, and a seal opens under no other. So however often
a round is sent, and whatever happens to the store meanwhile, its updates enter one sum.
"""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

import numpy as np
import xxhash

from fedwarden.errors import ConflictError, InputError
from fedwarden.review.dominance import hides_each
from fedwarden.review.fingerprint import SECURE
from fedwarden.review.recording import Recorder
from fedwarden.review.reviewer import Judgement, Reviewer, RoundReview
from fedwarden.review.submissions import Submissions
from fedwarden.secure.checks import check
from fedwarden.secure.holder import SealedUpdate
from fedwarden.secure.limits import require_large_enough
from fedwarden.secure.opening import Ask, Opener
from fedwarden.secure.packing import Packing
from fedwarden.secure.sealing import SealingKey, Secret, context
from fedwarden.secure.shared_deltas import SharedDeltas
from fedwarden.secure.shares import SEED_BYTES
from fedwarden.stores.base import retry_conflicts
from fedwarden.stores.records import Change, FederationRecord
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, count_fault
from fedwarden.verdicts import Reason, Ruling

_UNSEALED = Reason("bad_mask", "Its seed was not sealed to the detector's key for this round.")
_NO_SECRET = Secret(bytes(SEED_BYTES), (0, 0))


@dataclass(frozen=True)
class SecureReviewer:
    """`inspect` checks a global model, and gives the tensors that are known to be buffers."""

    reviewer: Reviewer
    recorder: Recorder
    inspect: Callable[[Arrays], frozenset[str]]
    key: SealingKey

    def __post_init__(self) -> None:
        if self.reviewer.policy.needs_updates:
            raise InputError(
                f"The policy {self.reviewer.policy.name!r} needs the updates themselves, which "
                "secure aggregation hides: use the policy 'hardened'."
            )
        if not self.reviewer.enforce:
            raise InputError(
                "With observe_only, one site could dominate the sum and so be revealed. Secure "
                "aggregation needs it off."
            )

    def judge(
        self,
        base: Arrays,
        updates: Sequence[SealedUpdate],
        request_id: str,
        buffers: Collection[str],
        ask: Ask,
    ) -> Ruling:
        """The ruling, whose `correction` is the round's whole step."""
        names = [update.client_id for update in updates]
        if not request_id or names != sorted(set(names)):
            raise InputError("A secure review needs a request id, and distinct ids in order.")
        packing = Packing.of(base, buffers)
        require_large_enough(base, packing)
        if undeclared := sorted(self.inspect(base).intersection(packing.layout.parameters)):
            raise InputError(
                f"{undeclared[0]!r} is a buffer of the detector's model, and a parameter in the "
                "aggregator's: write its initial model with `fedwarden export --initial`."
            )
        round_ = _Round(self, base, packing, updates, request_id, ask)

        def record() -> tuple[Ruling, Judgement | None]:
            snapshot, content = self.recorder.read(names, request_id), round_.fingerprint
            if entry := snapshot.recorded:
                return self.recorder.repeated(entry, content.__eq__, lambda: round_.review), None
            judged = round_.review.judge(request_id, snapshot)
            self.recorder.commit(snapshot, judged, content)
            return judged.ruling, judged

        ruling, judged = retry_conflicts(record)
        if not ruling.merged:
            return ruling
        step = round_.open_sum(ruling)
        if judged and (followed := judged.follow()) != judged.federation:
            self._remember(followed)
        corrected = {name: step[name] + one for name, one in (ruling.correction or {}).items()}
        return replace(ruling, correction=step | corrected)

    def _remember(self, followed: FederationRecord) -> None:
        """If the federation has changed meanwhile, the search for triggers loses a round."""
        store, federation = self.recorder.store, self.recorder.federation
        lineage = store.read(federation, []).lineage
        change = Change(followed.revision, followed, {}, (), lineage.advanced(), lineage.step)
        with suppress(ConflictError):
            store.commit(federation, change)


@dataclass(frozen=True)
class _Round:
    """Nothing is asked of the aggregator until it is needed."""

    detector: SecureReviewer
    base: Arrays
    packing: Packing
    sealed: Sequence[SealedUpdate]
    request_id: str
    ask: Ask

    @cached_property
    def fingerprint(self) -> str:
        model = xxhash.xxh3_128()
        for _, array in sorted(self.base.items()):
            model.update(np.ravel(array).view(np.uint8).data)
        sites = [(x.client_id, x.num_examples, x.sealed.hex(), bool(x.fault)) for x in self.sealed]
        described = json.dumps([model.hexdigest(), self.packing.parts, sites])
        return SECURE + sha256(described.encode()).hexdigest()

    @cached_property
    def review(self) -> RoundReview:
        secret = self.detector.key.derive("policy", self.detector.recorder.federation)
        return RoundReview(self.detector.reviewer, self._measured[0], secret)

    def open_sum(self, ruling: Ruling) -> dict[str, Array]:
        sent, deltas = self._measured
        parts, coefficients = np.zeros((2, len(deltas))), dict[str, Array]()
        for name, one in ruling.merged.items():
            parts[:, sent.rows[name]] = one.weight * one.scale, one.weight * one.buffer_scale
        for names, part in zip(self.packing.parts, parts, strict=True):
            coefficients |= {name: part * hides_each(part * deltas.norms([name])) for name in names}
        deltas.step.update(deltas.opener.merge(coefficients, self.base))
        return deltas.step

    @cached_property
    def _measured(self) -> tuple[Submissions, SharedDeltas]:
        key, federation = self.detector.key, self.detector.recorder.federation
        held = [one for one in self.sealed if not one.fault]
        found = [
            key.unseal(x.sealed, context(federation, self.request_id, x.client_id)) for x in held
        ]
        if held and not any(found):
            raise InputError(
                "No site's seed opens with this detector's key. All its replicas need the same "
                "detector.sealing_key, which may not change during a round."
            )
        opener = Opener(self.packing, [one or _NO_SECRET for one in found], self.ask)
        stats, faults = check(opener, lambda part: key.derive("check", self.fingerprint, part))
        faults |= {row: _UNSEALED for row, one in enumerate(found) if one is None}
        faults |= {row: f for row, x in enumerate(held) if (f := count_fault(x.num_examples))}
        deltas = SharedDeltas(self.base, self.packing.layout, opener, stats, np.arange(len(held)))
        updates = [Update(x.client_id, {}, x.num_examples, fault=x.fault) for x in self.sealed]
        return Submissions.measured(updates, deltas, faults), deltas
