"""The attacks, by name. A new one is a subclass of `Attack` and a line here."""

from fedwarden.errors import InputError
from fedwarden_lab.attacks import backdoors, stealth
from fedwarden_lab.attacks.adaptive import Frame, OnOff, SingleClass, Sleeper
from fedwarden_lab.attacks.backdoors import Backdoor
from fedwarden_lab.attacks.base import Attack, Context, Forgery, Knowledge
from fedwarden_lab.attacks.blind import Gaussian, PoisonedFL
from fedwarden_lab.attacks.data import Blur, BlurAndNoise, LabelFlip, Mislabel, Noise
from fedwarden_lab.attacks.disguise import Impostor, PreRepaired
from fedwarden_lab.attacks.distance import MinMax, MinSum
from fedwarden_lab.attacks.evasion import Evade, FreeRider, Jitter
from fedwarden_lab.attacks.fang import Fang
from fedwarden_lab.attacks.lie import Lie
from fedwarden_lab.attacks.mimic import Mimic
from fedwarden_lab.attacks.reversal import Boost, InnerProduct, SignFlip
from fedwarden_lab.datasets import InputSpace
from fedwarden_lab.options import build, find
from fedwarden_lab.spec import Method, SimulationSpec
from fedwarden_lab.tasks import Task

__all__ = ["ATTACKS", "Attack", "Backdoor", "Context", "Forgery", "Knowledge", "make_attack"]


class NoAttack(Attack):
    """Every client is honest."""


ATTACKS: dict[str, type[Attack]] = {
    "none": NoAttack,
    "min-max": MinMax,
    "min-sum": MinSum,
    "lie": Lie,
    "ipm": InnerProduct,
    "boost": Boost,
    "sign-flip": SignFlip,
    "reverse": SignFlip,
    "gaussian": Gaussian,
    "label-flip": LabelFlip,
    "mislabel": Mislabel,
    "mimic": Mimic,
    "fang": Fang,
    "poisonedfl": PoisonedFL,
    "blur": Blur,
    "noise": Noise,
    "blur-noise": BlurAndNoise,
    "badnets": backdoors.BadNets,
    "blended": backdoors.Blended,
    "sinusoid": backdoors.Sinusoid,
    "scattered": backdoors.Scattered,
    "dba": backdoors.Distributed,
    "replacement": backdoors.Replacement,
    "neurotoxin": backdoors.Neurotoxin,
    "label-swap": backdoors.LabelSwap,
    "optimised": backdoors.Optimised,
    "decoys": stealth.Decoys,
    "orthogonal": stealth.Orthogonal,
    "excused": stealth.Excused,
    "cancelled": stealth.Cancelled,
    "spread": stealth.Spread,
    "clean-label": stealth.CleanLabel,
    "jitter": Jitter,
    "evade": Evade,
    "impostor": Impostor,
    "pre-repaired": PreRepaired,
    "sleeper": Sleeper,
    "on-off": OnOff,
    "single-class": SingleClass,
    "frame": Frame,
    "free-rider": FreeRider,
}


def make_attack(method: Method) -> Attack:
    kind = find(method.name, ATTACKS, "attack")
    if not (isinstance(kind, type) and issubclass(kind, Attack)):
        raise InputError(f"{method.name} must be a subclass of fedwarden_lab.attacks.Attack.")
    return build(kind, method.options, method.name)


def require_suitable(spec: SimulationSpec, task: Task, inputs: InputSpace) -> None:
    """Refuse an attack that makes no sense in this federation, such as a patch on a table."""
    attack = make_attack(spec.attack)
    try:
        attack.check(task, inputs)
    except InputError as error:
        raise InputError(
            f"The attack {spec.attack} cannot run on {spec.dataset}. {error}"
        ) from None
