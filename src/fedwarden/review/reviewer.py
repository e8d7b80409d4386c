"""One review, as a pure function: probe, measure, decide, and write the verdicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import RequestReusedError, check_format
from fedwarden.measure.meter import Meter, probes_of, trigger_probes_of
from fedwarden.numerics.geometry import shares
from fedwarden.policies import Finding, Plan, Policy, Round, State
from fedwarden.review.dominance import undominated, weight_caps
from fedwarden.review.observing import as_observed
from fedwarden.review.submissions import Submissions
from fedwarden.stores.records import ClientRecord, FederationRecord, Memory, Snapshot
from fedwarden.triggers.trigger import Trigger
from fedwarden.verdicts import REVOKED, Mode, Reason, Ruling, Standing, Verdict

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet
    from fedwarden.tasks.group_gradients import GroupGradients
    from fedwarden.triggers.probes import TriggerProbes

OTHER_CLEAN_SET = "whose repairs were made with another clean set"
_NO_EXAMPLES = Reason("no_examples", "It was trained on 0 examples.")
_PROBATION = Reason("probation", "The client is on probation: its update is judged but not used.")
_NOBODY = Reason("nobody_accepted", "No update was accepted, so the model stays as it was.")


@dataclass(frozen=True)
class Reviewer:
    """How one federation reviews its rounds."""

    policy: Policy
    clean: "CleanSet | None"
    enforce: bool

    def sample_key(self, snapshot: Snapshot, secret: bytes) -> bytes | None:
        """Of the sketches that the policy will ask for. A repeated request asks for none."""
        if snapshot.recorded:
            return None
        return self.policy.sample_key(_memory(self.policy, snapshot.federation), secret)


@dataclass(frozen=True)
class Judgement:
    """A ruling, the federation's next state, and the client records that changed."""

    ruling: Ruling
    federation: FederationRecord
    clients: Mapping[str, ClientRecord]
    evidence_version: int
    follow: Callable[[], FederationRecord]
    """Gives that state once the policy has studied the merged step."""


class RoundReview:
    """Runs a federation's policy on one round, and turns its findings into verdicts."""

    def __init__(self, reviewer: Reviewer, sent: Submissions, secret: bytes = b"") -> None:
        self.policy, self.clean, self.enforce = reviewer.policy, reviewer.clean, reviewer.enforce
        self._sent, self._secret = sent, secret

    def judge(self, request_id: str, snapshot: Snapshot) -> Judgement:
        sent = self._sent
        standings = {name: snapshot.standing(name) for name in sent.updates}
        round_ = self._round(snapshot.federation.rounds + 1, sent, standings)
        before = {name: snapshot.client(name) for name in round_.client_ids + round_.malformed}
        state = State(_memory(self.policy, snapshot.federation), before)
        trigger_probes = trigger_probes_of(self._probes, round_.number)
        judged = sent.deltas.take(sent.rows[name] for name in round_.client_ids)
        meter = Meter(judged, self._probes, trigger_probes, self._secret)
        plan = self._plan(round_, state, meter)
        coefficients = plan.coefficients if self.enforce and any(plan.coefficients) else ()
        clients = {
            name: replace(
                plan.state.clients.get(name, record),
                reviews=record.reviews + 1,
                vouched=record.vouched,
            )
            for name, record in before.items()
        }
        federation = FederationRecord(
            revision=snapshot.federation.revision + 1,
            rounds=round_.number,
            policy=self.policy.name,
            memory_version=self.policy.memory_version,
            memory=plan.state.memory,
        )
        findings = {
            name: _enforced(name, plan.findings.get(name), sent, snapshot) for name in sent.updates
        }
        after = Snapshot(federation, {**snapshot.clients, **clients}, snapshot.screenings)
        verdicts = _verdicts(findings, sent, after)
        stalled = self.enforce and not any(verdict.accepted for verdict in verdicts.values())
        ruling = Ruling(
            request_id=request_id,
            round=round_.number,
            policy=self.policy.name,
            mode=Mode.UPDATES_ONLY if self.clean is None else Mode.CLEAN_SET,
            enforced=self.enforce,
            verdicts=verdicts,
            warnings=(*plan.warnings, *[_NOBODY] * stalled),
            buffers=sent.deltas.layout.buffers,
            coefficients=coefficients,
            triggers=tuple(one.figures for one in plan.triggers) if coefficients else (),
        )

        def follow() -> FederationRecord:
            parts = [verdicts[name].weight * verdicts[name].scale for name in round_.client_ids]
            if not parts:
                return federation
            memory = self.policy.follow(federation.memory, np.array(parts), meter)
            return replace(federation, memory=memory)

        ruling = _corrected(as_observed(ruling), self._probes, trigger_probes)
        return Judgement(ruling, federation, clients, self.policy.evidence_version, follow)

    def corrected(self, recorded: Ruling) -> Ruling:
        """A recorded ruling with its correction, which is too large to record."""
        if not recorded.coefficients:
            return recorded
        return _corrected(recorded, self._probes, trigger_probes_of(self._probes, recorded.round))

    @cached_property
    def _probes(self) -> "GroupGradients | None":
        """They do not depend on any client's standing, so that a retry finds the same."""
        sent = self._sent
        return probes_of(self.clean, sent.deltas.take(sent.rows.values())) if self.clean else None

    def _plan(self, round_: Round, state: State, meter: Meter) -> Plan:
        measured = self.policy.measure(round_, state, meter)
        plan = self.policy.decide(round_, state, measured)
        if not self._sent.deltas.hidden:
            return plan
        parameters, buffers = meter.norms()
        factors = weight_caps(round_, plan, parameters.total)
        if any(plan.coefficients) and factors.any() and (factors < 1).any():
            # Each repair enters the correction by its update's weight.
            capped = dict(zip(round_.client_ids, factors.tolist(), strict=True))
            round_ = replace(round_, weight_factors=capped)
            plan = self.policy.decide(round_, state, measured)
        return undominated(round_, plan, parameters, buffers)

    def _round(self, number: int, sent: Submissions, standings: Mapping[str, Standing]) -> Round:
        names = tuple(name for name in sent.rows if standings[name].eligible)
        return Round(
            number=number,
            client_ids=names,
            counts=np.array([sent.updates[name].num_examples for name in names], float),
            active=np.array([standings[name] is Standing.ACTIVE for name in names], bool),
            malformed=tuple(name for name in sent.faults if standings[name].eligible),
        )


def _memory(policy: Policy, federation: FederationRecord) -> Memory:
    if federation.policy != policy.name:
        return {}
    what = f"The stored state of the policy {policy.name!r}"
    check_format(federation.memory_version, policy.memory_version, what)
    return federation.memory


def reused(ruling: Ruling, difference: str) -> RequestReusedError:
    return RequestReusedError(
        f"The request id {ruling.request_id!r} names the review of round {ruling.round}, "
        f"{difference}."
    )


def _corrected(
    ruling: Ruling, probes: "GroupGradients | None", trigger_probes: "TriggerProbes | None"
) -> Ruling:
    """The ruling with the correction that its coefficients stand for."""
    if not ruling.coefficients:
        return ruling
    groups, triggers = len(ruling.coefficients) - len(ruling.triggers), ruling.triggers
    if not probes or len(probes.grouping.halves) != groups or (triggers and not trigger_probes):
        raise reused(ruling, OTHER_CLEAN_SET)
    correction = probes.combine(ruling.coefficients[:groups])
    for figures, norm in zip(triggers, ruling.coefficients[groups:], strict=True):
        assert trigger_probes is not None
        for name, change in trigger_probes.unlearn(Trigger.read(figures), norm).items():
            correction[name] += change
    return replace(ruling, correction=correction)


def _enforced(name: str, finding: Finding | None, sent: Submissions, snapshot: Snapshot) -> Finding:
    """The policy's finding, overruled by the client's standing and the update's form."""
    standing = snapshot.standing(name)
    if finding is None:
        reasons = [] if standing.eligible else _ineligibility_reasons(name, snapshot)
        if name in sent.faults:
            reasons.append(sent.faults[name])
        finding = Finding(0, tuple(reasons or [_NO_EXAMPLES]))
    if standing is Standing.PROBATION:
        finding = replace(finding, weight=0, reasons=(*finding.reasons, _PROBATION))
    if (count := sent.repeats[name]) > 1:
        note = Reason("duplicate", f"The client sent {count} updates; only the first was judged.")
        finding = replace(finding, reasons=(*finding.reasons, note))
    return finding


def _ineligibility_reasons(name: str, snapshot: Snapshot) -> list[Reason]:
    record, screening = snapshot.client(name), snapshot.screenings.get(name)
    if record.revoked:
        return [REVOKED]
    if record.banned:
        return [Reason("banned", "An operator banned the client.")]
    if screening is not None and record.screened_out(screening):
        return [Reason("screened_out", "The screen refused the client's data."), *screening.reasons]
    message = f"The client is excluded, with a reputation of {record.counters.reputation:.2f}."
    if record.probation_from is not None:
        # Not a round's number, which the caller may count otherwise.
        wait = record.probation_from - snapshot.federation.rounds - 1
        message += f" Its next trial is {wait} round{'s' * (wait != 1)} after this one."
    return [Reason("excluded", message)]


def _verdicts(
    findings: Mapping[str, Finding], sent: Submissions, after: Snapshot
) -> dict[str, Verdict]:
    weights = shares([finding.weight for finding in findings.values()])
    plain = shares(
        [
            update.num_examples
            * (name in sent.rows and after.standing(name) is not Standing.BANNED)
            for name, update in sent.updates.items()
        ]
    )
    return {
        name: Verdict(
            client_id=name,
            accepted=bool(weights[row] > 0),
            reasons=finding.reasons,
            weight=float(weights[row]),
            scale=finding.scale,
            buffer_scale=finding.buffer_scale,
            reputation=after.client(name).counters.reputation,
            standing=after.standing(name),
            plain_weight=float(plain[row]),
            evidence=finding.evidence,
            repaired=finding.repaired,
        )
        for row, (name, finding) in enumerate(findings.items())
    }
