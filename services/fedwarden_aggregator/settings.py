"""The `[aggregator]` section."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from fedwarden.config.settings import Address, Location, Options
from fedwarden.review.dominance import MIN_SITES
from fedwarden.review.optimizers import ServerOptimizer
from fedwarden.rules import FedAvg, Rule
from fedwarden.updates import check_id
from fedwarden.wire.differences import Transfer
from fedwarden_aggregator.best_round import BestRoundSelector
from fedwarden_aggregator.metric_direction import lower_is_better
from fedwarden_aggregator.mlflow_settings import MlflowSettings
from fedwarden_aggregator.rounds import RoundRules
from fedwarden_aggregator.site_evaluation import MIN_SITES_FOR_MEDIAN
from fedwarden_aggregator.study_settings import StudySettings
from fedwarden_aggregator.task_config import TaskConfig
from fedwarden_serving.settings import EnrolmentSettings, RoundSettings


class AggregatorSettings(RoundSettings):
    """How one federation trains."""

    listen: Address = "127.0.0.1:50050"
    """Where to listen. Port 0 picks a free one."""
    detector: Address = "127.0.0.1:50051"
    """The detector's address."""
    federation: str = "default"
    """The federation's name."""
    state_dir: Location = Path("state/aggregator")
    """The folder for checkpoints, the open round's updates and the journal."""
    initial_model: Location | None = None
    """The file from which a new `state_dir` starts. `fedwarden export --initial` writes one."""
    rounds: PositiveInt = 20
    """How many rounds to run. Raise it and restart to train on."""
    clients_per_round: PositiveInt | None = None
    """How many active workers to select. By default, all that are connected."""
    quorum: PositiveInt = 3
    """The fewest updates from active workers with which a round closes."""
    min_clients: PositiveInt | None = None
    """How many must join before round 1. At least `quorum`; by default `clients_per_round`.
    Unless it is set, a study also waits for every site that is invited."""
    deadline_seconds: PositiveFloat = 600.0
    """After this long, a round that has its quorum stops waiting. So does an evaluation."""
    absent_seconds: PositiveFloat = 60.0
    """A worker that is silent for this long is not selected, nor awaited unless it has a task."""
    concurrent_uploads: PositiveInt = 12
    """How many uploads are read at once, not counting those under 4 MB/s. Others wait."""
    review_seconds: float = Field(3600.0, gt=0, le=1e9)
    """How long one attempt at a review or an evaluation may take."""
    seed: int = 0
    """Seeds the selection, and the seeds that workers are given for training."""
    rule: str = "fedavg"
    """How the accepted updates are merged: a name from `fedwarden.rules.RULES`."""
    rule_options: Options = Field(default_factory=dict)
    """That rule's options."""
    server_optimizer: Literal["momentum", "adam", "yogi"] | None = None
    """Takes the merged update as its gradient. By default, the merged model is the next one."""
    server_optimizer_options: Options = Field(default_factory=dict)
    """That optimiser's options, such as `learning_rate`."""
    secure_aggregation: bool = False
    """Sites [mask their updates](../how-to/secure-aggregation.md), so that neither the aggregator
    nor the detector sees one."""
    transfer: Transfer | None = None
    """Send models both ways as [differences in fewer bits](../how-to/training.md#send-fewer-bytes):
    `bf16` or `int8`. By default they travel whole."""
    task_config: Options = Field(default_factory=dict)
    """What workers get as `task.config`. A table such as `{ 1 = 0.1, 10 = 0.01 }` is by round."""
    best_metric: str | None = Field(None, min_length=1)
    """The metric by which the best checkpoint is chosen and kept, such as `auc`, in any case."""
    best_source: Literal["detector", "sites"] | None = None
    """Whose figure decides. By default the detector's if it has that metric, else the sites'."""
    best_direction: Literal["higher", "lower"] | None = None
    """Which is better. Required unless the metric is a well-known one, such as `auc` or `loss`."""
    patience: PositiveInt | None = None
    """Stop early after this many rounds without a better model."""
    keep_checkpoints: int = Field(10, ge=2)
    """How many of the latest checkpoints to keep. The initial model and the best are kept too, and
    up to twice as many [rollback points](../how-to/recovery.md#limit-what-is-kept)."""
    keep_rounds: int = Field(10_000, ge=1, le=100_000)
    """For how many rounds to keep the metrics and the counts."""
    study: StudySettings | None = None
    """The columns of [a study](../how-to/tables.md), whose schema and model then follow from the
    sites' statistics."""
    enrolment: EnrolmentSettings | None = None
    """Lets sites [join by invitation](../how-to/joining.md). It needs `tls`."""
    mlflow: MlflowSettings | None = None
    """Log rounds and metrics [to MLflow](../how-to/monitoring.md#log-to-mlflow)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_id(self.federation, "federation name")
        TaskConfig(self.task_config)
        self.best_round_selector()
        if all([self.merge_rule().uses_previous_step, self.optimizer()]):
            raise ValueError(
                f"the rule {self.rule!r} starts from the model's last step, which a "
                "server_optimizer changes: choose one of the two"
            )
        if self.secure_aggregation:
            self._check_secure_aggregation()
        if self.study and self.initial_model:
            raise ValueError("a study's model follows from its schema: leave initial_model out")
        if self.server_optimizer_options and not self.server_optimizer:
            raise ValueError("server_optimizer_options needs a server_optimizer")
        if not self.best_metric and (self.best_source or self.best_direction or self.patience):
            raise ValueError("best_source, best_direction and patience need a best_metric")
        per_round, most = self.round_rules().clients_per_round, self.limits.max_updates
        if not self.quorum <= per_round <= most:
            raise ValueError(
                f"clients_per_round ({per_round}) must be from quorum ({self.quorum}) "
                f"to limits.max_updates ({most})"
            )
        return self

    def _check_secure_aggregation(self) -> None:
        if not isinstance(self.merge_rule(), FedAvg):
            raise ValueError(
                f"the rule {self.rule!r} needs the updates themselves, which secure_aggregation "
                "hides: use the rule 'fedavg'"
            )
        if self.quorum < MIN_SITES:
            raise ValueError(
                f"secure_aggregation opens only a sum over at least {MIN_SITES} sites, "
                f"so quorum cannot be {self.quorum}"
            )

    def merge_rule(self) -> Rule:
        return Rule.of(self.rule, **self.rule_options)

    def optimizer(self) -> ServerOptimizer | None:
        name = self.server_optimizer
        return ServerOptimizer.of(name, **self.server_optimizer_options) if name else None

    def best_round_selector(self) -> BestRoundSelector | None:
        if (metric := self.best_metric) is None:
            return None
        lower = self.best_direction == "lower" if self.best_direction else lower_is_better(metric)
        return BestRoundSelector(metric, lower, self.best_source, self.patience)

    def min_reports(self) -> int:
        """How many sites must report for an overall figure."""
        return min(self.quorum, MIN_SITES_FOR_MEDIAN)

    def round_rules(self) -> RoundRules:
        return RoundRules(
            clients_per_round=self.clients_per_round or self.limits.max_updates,
            quorum=self.quorum,
            min_clients=max(self.min_clients or self.clients_per_round or 0, self.quorum),
            deadline_seconds=self.deadline_seconds,
            seed=self.seed,
            max_updates=self.limits.max_updates,
        )
