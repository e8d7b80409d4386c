"""The defences, by name: the library's policies and rules, and baselines that only the lab has."""

from dataclasses import replace
from typing import cast

from fedwarden.errors import InputError
from fedwarden.policies import POLICIES, Hardened, Policy
from fedwarden.rules import RULES, Rule
from fedwarden.rules.base import BoundedRule
from fedwarden_lab.defences.alignins import AlignIns
from fedwarden_lab.defences.base import Defence, Merge, Round, ServerState, average
from fedwarden_lab.defences.clipping import ClipAndNoise
from fedwarden_lab.defences.defl import DeFL
from fedwarden_lab.defences.fedgreed import FedGreed
from fedwarden_lab.defences.flame import Flame
from fedwarden_lab.defences.fldetector import FLDetector
from fedwarden_lab.defences.fltrust import FLTrust
from fedwarden_lab.defences.guard import GuardDefence
from fedwarden_lab.defences.rlr import RobustLearningRate
from fedwarden_lab.defences.wbc import WhiteBloodCell
from fedwarden_lab.options import build, find
from fedwarden_lab.spec import HONEST_ONLY, SimulationSpec

__all__ = ["DEFENCES", "Defence", "Merge", "Round", "ServerState", "average", "make_defence"]

DEFENCES: dict[str, type[Policy | Rule | Defence]] = {
    **POLICIES,
    **RULES,
    "hardened-secure": Hardened,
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


def make_defence(spec: SimulationSpec, expected_attackers: int) -> Defence:
    """`expected_attackers` is the default of a rule's option `attackers`."""
    name, options = spec.defence.name, spec.defence.options
    kind = find("none" if name == HONEST_ONLY else name, DEFENCES, "defence")
    if not (isinstance(kind, type) and issubclass(kind, Policy | Rule | Defence)):
        raise InputError(
            f"{name} must be a subclass of fedwarden_lab.defences.Defence, "
            "fedwarden.policies.Policy or fedwarden.rules.Rule."
        )
    if issubclass(kind, BoundedRule):
        options = {"attackers": expected_attackers} | options
    built = cast(Policy | Rule | Defence, build(kind, options, name))
    if isinstance(built, Hardened) and built.key is None:
        # The policy would draw a secret key. A simulation's follows from its seed.
        built = replace(built, key=spec.rng("key").bytes(16).hex())
    if name == "hardened-secure":
        from fedwarden_lab.defences.secure import SecureDefence

        return SecureDefence(cast(Hardened, built))
    if isinstance(built, Policy):
        return GuardDefence(policy=built)
    return GuardDefence(rule=built) if isinstance(built, Rule) else built
