"""The library's policies and rules, run through the review that the detector serves."""

from collections.abc import Mapping, Sequence

from fedwarden import LocalGuard, Update, admin
from fedwarden.policies import Policy
from fedwarden.rules import Rule
from fedwarden.tensors import Weights
from fedwarden.verdicts import Review, Standing
from fedwarden_lab.defences.base import Defence, Merge, Round, ServerState


class GuardDefence(Defence):
    """A policy and then a rule. In a review, a client's id is its number as text."""

    def __init__(self, policy: Policy | str = "none", rule: Rule | str = "fedavg") -> None:
        self.policy, self.rule = Policy.of(policy), Rule.of(rule)

    def start(self, server: ServerState) -> None:
        super().start(server)
        self._previous: Weights | None = None
        if server.clean is None or self.policy.name == "none":
            self.guard = LocalGuard(policy=self.policy)
        else:
            self.guard = LocalGuard(
                server.network.module,
                (server.clean.x, server.clean.y),
                loss=server.network.task.guard_loss,
                policy=self.policy,
                device=str(server.network.device),
            )
        for client in map(str, server.vouched):
            admin.vouch(self.guard.store, "default", client, operator="lab", reason="Its source.")

    def standings(self) -> Mapping[int, Standing]:
        standings = self.guard.standings(map(str, range(self.server.clients)))
        return {int(name): standing for name, standing in standings.items()}

    def review(self, round_: Round) -> Merge:
        # The library does its own checks of form, and hears of empty rounds too.
        return self.decide(round_)

    def decide(self, round_: Round) -> Merge:
        layout = self.server.network.layout
        trained = round_.weights + round_.updates
        updates = [
            Update(str(client), layout.split(row), int(count))
            for client, row, count in zip(round_.clients, trained, round_.counts, strict=True)
        ]
        current = layout.split(round_.weights)
        review = self._reviewed(current, updates)
        self._previous = current
        flagged = [int(name) for name, verdict in review.verdicts.items() if not verdict.accepted]
        return Merge(layout.join(review.weights), flagged, review)

    def _reviewed(self, current: Weights, updates: Sequence[Update]) -> Review:
        return self.guard.review(
            current,
            updates,
            buffers=self.server.network.layout.buffers,
            rule=self.rule,
            previous_weights=self._previous,
        )

    def close(self) -> None:
        self.guard.close()
