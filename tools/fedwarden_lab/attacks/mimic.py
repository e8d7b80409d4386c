"""The mimic attack of Karimireddy, He and Jaggi (ICLR 2022)."""

from dataclasses import dataclass

from fedwarden_lab.attacks.base import Attack, Context, Forgery


@dataclass(frozen=True)
class Mimic(Attack):
    """Every attacker copies one honest client: the same one whenever it takes part."""

    def forge(self, context: Context) -> Forgery:
        if not context.honest_clients:
            return Forgery(context.own, attacking=False)
        preference = context.spec.rng("mimic").permutation(context.clients)
        return Forgery(context.honest[preference[list(context.honest_clients)].argmin()])
