"""What can be chosen by name, and the options of each."""

import inspect
from collections.abc import Iterator, Mapping

from scripts.interface.tables import Tables, need

HEADER = "The policies and rules, the lab's attacks and defences, and the options of each."


def describe() -> Tables:
    return {
        title: {name: [need(each.default is each.empty)] for name, each in options.items()}
        for title, options in parameters()
    }


def parameters() -> Iterator[tuple[str, Mapping[str, inspect.Parameter]]]:
    from fedwarden.policies import POLICIES
    from fedwarden.rules import RULES
    from fedwarden_lab.attacks import ATTACKS
    from fedwarden_lab.defences import DEFENCES

    baselines = {name: each for name, each in DEFENCES.items() if name not in POLICIES | RULES}
    registries = {"policy": POLICIES, "rule": RULES, "attack": ATTACKS, "defence": baselines}
    for kind, registry in registries.items():
        for name, method in registry.items():
            yield f"{kind} {name}", inspect.signature(method).parameters
