"""The defences, by name: the library's policies and rules, and baselines that only the lab has."""

from dataclasses import replace
from typing import cast

from fedwarden.errors import InputError
from fedwarden.policies import POLICIES, Hardened, Policy
from fedwarden.rules import RULES, Rule
from fedwarden.rules.base import BoundedRule
from fedwarden_lab.defences.alignins import AlignIns
from fedwarden_lab.defences.base import Arrivals, Defence, Holdings, Merge, average
from fedwarden_lab.defences.clipping import ClipAndNoise
from fedwarden_lab.defences.defl import DeFL
from fedwarden_lab.defences.fedgreed import FedGreed
from fedwarden_lab.defences.flame import Flame
from fedwarden_lab.defences.fldetector import FLDetector
from fedwarden_lab.defences.fltrust import FLTrust
from fedwarden_lab.defences.guarded import Guarded
from fedwarden_lab.defences.rlr import RobustLearningRate
from fedwarden_lab.defences.wbc import WhiteBloodCell
from fedwarden_lab.options import build, find
from fedwarden_lab.spec import HONEST_ONLY, Method, RunSpec, Spec

__all__ = ["DEFENCES", "Arrivals", "Defence", "Holdings", "Merge", "average", "make_defence"]

DEFENCES: dict[str, type[Policy | Rule | Defence]] = {
    **POLICIES,
    **RULES,
    "fltrust": FLTrust,
    "defl": DeFL,
    "fldetector": FLDetector,
    "fl-wbc": WhiteBloodCell,
    "fedgreed": FedGreed,
    "clip-noise": ClipAndNoise,
    "flame": Flame,
    "rlr": RobustLearningRate,
    "alignins": AlignIns,
}


def make_defence(spec: RunSpec) -> Defence:
    name, options = spec.defence.name, spec.defence.options
    kind = find("none" if name == HONEST_ONLY else name, DEFENCES, "defence")
    if not (isinstance(kind, type) and issubclass(kind, Policy | Rule | Defence)):
        raise InputError(
            f"{name} must be a subclass of fedwarden_lab.defences.Defence, "
            "fedwarden.policies.Policy or fedwarden.rules.Rule."
        )
    if issubclass(kind, BoundedRule):
        options = {"attackers": spec.expected_attackers} | options
    built = cast(Policy | Rule | Defence, build(kind, options, name))
    if isinstance(built, Policy):
        return Guarded(policy=_repeatable(built, spec))
    return Guarded(rule=built) if isinstance(built, Rule) else built


def make_policy(defence: Method, spec: Spec) -> Policy:
    """A defence that must be one of the library's policies."""
    name = defence.name
    kind = find("none" if name == HONEST_ONLY else name, POLICIES, "policy")
    return _repeatable(build(kind, defence.options, name), spec)


def _repeatable(policy: Policy, spec: Spec) -> Policy:
    """The hardened policy draws a secret. A simulation's follows from its seed."""
    if isinstance(policy, Hardened) and policy.key is None:
        return replace(policy, key=spec.rng("key").bytes(16).hex())
    return policy
