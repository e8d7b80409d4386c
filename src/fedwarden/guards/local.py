"""The defence in the caller's own process. The detector service wraps this same class."""

import os
import secrets
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from fedwarden.errors import InputError
from fedwarden.files import expanded
from fedwarden.guards.base import Guard
from fedwarden.layout import Layout
from fedwarden.numerics.average import Average
from fedwarden.numerics.executors import Executor, Threads
from fedwarden.policies import DEFAULT_POLICY, Policy
from fedwarden.review.arrivals import Arrivals
from fedwarden.review.fingerprint import fingerprint, matches, samples_fingerprint
from fedwarden.review.recording import Recorder
from fedwarden.review.reviewer import Reviewer, RoundReview
from fedwarden.review.submissions import Submissions
from fedwarden.stores import SqliteStore, Store
from fedwarden.stores.base import retry_conflicts
from fedwarden.stores.data_loss import raise_if_on_hold
from fedwarden.stores.enforcement import record_mode
from fedwarden.stores.rollback_detector import RollbackDetector
from fedwarden.stores.screening_history import with_history
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Arrays, Weights, as_arrays
from fedwarden.updates import MAX_UPDATES, Update, check_id, first_of_each
from fedwarden.verdicts import Evaluation, Ruling, Screening, Standing
from fedwarden.wire.tensors import check_limit

if TYPE_CHECKING:
    import torch

    from fedwarden.recipe import Recipe
    from fedwarden.secure.reviewer import SecureReviewer
    from fedwarden.secure.sealing import SealingKey
    from fedwarden.tasks.evaluator import Evaluator, MetricsFunction
    from fedwarden.tasks.objectives import Loss
    from fedwarden.tasks.runner import Runner
    from fedwarden.waffle import Screen


class LocalGuard(Guard):
    """Reviews rounds in process.

    Args:
        model: A module of the federation's architecture. It is copied, never changed, and
            supplies the tensors that rounds do not carry, such as a frozen base.
        clean: A few trusted `(inputs, targets)`, of every class if there are any. Without it the
            policy uses only the signals that need no model.
        policy: A name from `fedwarden.policies.POLICIES`, or a policy with its own options.
        store: Where reputations live: a SQLite file's path, or a `Store`. By default, memory.
        screen: A fitted Waffle screen.
        federation: The name under which the store keeps this federation.
        observe_only: Record the verdicts but average every well-formed update. Only an
            operator's ban still holds.
        test: `(inputs, targets)` for `evaluate`.
        loss: The task: "cross-entropy", "bce", "mse", "dice", "cox", or a function from outputs
            and targets to a tensor of one loss a sample.
        metrics: A function from the test set's outputs and targets to more figures by name.
        device: Where the model runs, such as "cuda".
        clock: The time to record in the history.
        max_updates: The most updates in one round.
        executor: Where the passes over the updates run. By default, on this process's cores.
        classes: The classes' names, for a verdict that speaks of one.
        feature_names: For a verdict that describes a backdoor's trigger: the names of a table's
            input columns, or a text model's tokens in the order of their ids.
        check_weights: Gets each global model before `model` is run with it, and may raise.
        spool_dir: Where the clean set's gradients lie during a review, if they exceed 256 MiB.
            By default, the system's temporary folder.
        share_base: Read the model's large frozen parameters where they are, and not from a copy.
            Nothing may change them while the guard is in use, not even the model as it runs.
    """

    def __init__(
        self,
        model: "torch.nn.Module | None" = None,
        clean: tuple[Any, Any] | None = None,
        *,
        policy: Policy | str = DEFAULT_POLICY,
        store: Store | str | os.PathLike[str] | None = None,
        screen: "Screen | None" = None,
        federation: str = "default",
        observe_only: bool = False,
        test: tuple[Any, Any] | None = None,
        loss: "Loss | str" = "cross-entropy",
        metrics: "MetricsFunction | None" = None,
        device: str = "cpu",
        clock: Callable[[], float] = time.time,
        max_updates: int = MAX_UPDATES,
        executor: Executor | None = None,
        classes: Sequence[str] = (),
        feature_names: Sequence[str] = (),
        check_weights: Callable[[Arrays], None] | None = None,
        spool_dir: str | os.PathLike[str] | None = None,
        share_base: bool = False,
    ) -> None:
        check_id(federation, "federation name")
        if isinstance(feature_names, str | os.PathLike | Mapping):
            raise InputError(
                "feature_names takes a list of names, in the order of the columns or token ids; "
                f"got a {type(feature_names).__name__}."
            )
        self._federation, self._screen = federation, screen
        self._check_weights = check_weights or (lambda _: None)
        self._runner: Runner | None = None
        self._test: Evaluator | None = None
        self._measure, self._max_updates, self._executor = metrics, max_updates, executor
        clean_set = None
        if model is not None:
            from fedwarden.tasks import cleanset, evaluator, objectives, runner, samples

            self._runner = runner.Runner(model, device, share_base=share_base)
            objective = objectives.objective_of(loss)
            if clean is not None:
                trusted = samples.Samples.of(clean, "clean set")
                names = list(map(str, feature_names))
                spool = None if spool_dir is None else expanded(spool_dir)
                clean_set = cleanset.CleanSet(
                    self._runner, trusted, objective, classes, names, spool
                )
            if test is not None:
                held_out = samples.Samples.of(test, "test set")
                self._test = evaluator.Evaluator.of(self._runner, held_out, objective, "test set")
                if metrics is not None:  # A function that fails is better found now.
                    self._test.evaluate({}, metrics)
        elif clean is not None or test is not None:
            raise InputError("A clean set or a test set needs the model that is run on it.")
        self._reviewer = Reviewer(Policy.of(policy), clean_set, enforce=not observe_only)
        if caution := self._reviewer.policy.caution(clean_set):
            warnings.warn(caution, stacklevel=2)
        self.forgets = store is None
        """Whether it was given no `store`, so that its reputations end with the process."""
        self._own_store: Store | None = None
        if store is None:
            store = self._own_store = SqliteStore(":memory:")
        elif isinstance(store, str | os.PathLike):
            store = self._own_store = RollbackDetector(SqliteStore(expanded(store)))
        self._store = store
        clean_digest = samples_fingerprint(clean_set.samples) if clean_set else ""
        self._recorder = Recorder(store, federation, clock, clean_digest)
        # Not now, since a guard may be opened only to read its store.
        self._must_record_mode = self._own_store is not None

    @property
    def store(self) -> Store:
        """The reputations and the history, for reading and for `fedwarden.admin`."""
        return self._store

    def recipe(self) -> "Recipe | None":
        return None if self._screen is None else self._screen.recipe

    def screen(
        self, client_id: str, embedding: ArrayLike, *, recipe: "Recipe | None" = None
    ) -> Screening:
        check_id(client_id)
        if self._screen is None:
            raise InputError(f"Federation {self._federation!r} has no screen.")
        if recipe is not None and recipe != self._screen.recipe:
            raise InputError(f"The embedding follows {recipe}; the screen needs {self.recipe()}.")
        screening = self._screen.judge(embedding)
        known = self._store.read(self._federation, [client_id], brief=True)
        stored = with_history(known.screenings.get(client_id), screening, known.federation.rounds)
        self._store.record_screening(self._federation, client_id, stored)
        return screening

    def evaluate(self, weights: Weights) -> Evaluation | None:
        if self._test is None:
            return None
        arrays = as_arrays(weights)
        self._test.runner.check(arrays)
        self._check_weights(arrays)
        return self._test.evaluate(arrays, self._measure)

    def secure(self, key: "SealingKey") -> "SecureReviewer":
        """The detector's part in secure aggregation, with this guard's policy and store."""
        from fedwarden.secure.reviewer import SecureReviewer

        return SecureReviewer(self._reviewer, self._recorder, self._inspect, key)

    @property
    def measures_arrivals(self) -> bool:
        """Not with a clean set, nor on Ray, where the first pass needs all the updates at once."""
        return self._reviewer.clean is None and isinstance(self._executor, Threads | None)

    def arrivals(self, base: Arrays, buffers: Collection[str], count: int) -> Arrivals:
        """For the detector, which measures a round as it arrives and then calls `judge_arrived`."""
        secret = secrets.token_bytes()
        key = self._reviewer.sample_key(self._recorder.read([], ""), secret)
        return Arrivals(base, {*buffers, *self._inspect(base)}, count, self._executor, secret, key)

    def judge_arrived(
        self, arrivals: Arrivals, updates: Sequence[Update], request_id: str | None
    ) -> Ruling:
        """`judge`, of the updates that `arrivals` has measured."""
        judge = partial(self._judge, arrivals=arrivals)
        return self._checked(arrivals.base, updates, request_id, arrivals.buffers, judge)[0]

    def close(self) -> None:
        if self._own_store is not None:
            self._own_store.close()

    def _check_count(self, count: int) -> None:
        check_limit("The number of updates", count, "max_updates", self._max_updates)

    def _standings(self, client_ids: Sequence[str]) -> dict[str, Standing]:
        if self._must_record_mode:
            record_mode(self._store, self._federation, enforced=self._reviewer.enforce)
            self._must_record_mode = False
        snapshot = self._store.read(self._federation, client_ids, brief=True)
        raise_if_on_hold(self._federation, snapshot)
        standings = {name: snapshot.standing(name) for name in client_ids}
        if self._reviewer.enforce:
            return standings
        return {
            name: standing if standing is Standing.BANNED else Standing.ACTIVE
            for name, standing in standings.items()
        }

    def _judge(
        self,
        base: Arrays,
        updates: Sequence[Update],
        request_id: str | None,
        buffers: frozenset[str],
        average: Average | None = None,
        arrivals: Arrivals | None = None,
    ) -> Ruling:
        layout = Layout.of(base, buffers | self._inspect(base))
        name = request_id or uuid.uuid4().hex
        secret = arrivals.secret if arrivals else secrets.token_bytes()
        read = partial(self._recorder.read, sorted(first_of_each(updates)), name)
        unused, has_clean_set = [read()], self._reviewer.clean is not None
        # Beside a clean set's passes the Gram matrix costs little, and a search needs the step.
        sent = Submissions.of(
            base,
            layout,
            updates,
            self._executor,
            average=average or (Average() if has_clean_set else None),
            sample_key=self._reviewer.sample_key(unused[0], secret),
            with_gram=has_clean_set,
            arrivals=arrivals,
        )
        # Nobody can repeat an id that we make up, so only the caller's needs a digest.
        content = fingerprint(sent) if request_id else ""
        review = RoundReview(self._reviewer, sent, secret)

        def record() -> Ruling:
            snapshot = unused.pop() if unused else read()
            if snapshot.recorded:
                is_same = partial(matches, content=content, sent=sent)
                return self._recorder.repeated(snapshot.recorded, is_same, lambda: review)
            judged = review.judge(name, snapshot)
            self._recorder.commit(snapshot, replace(judged, federation=judged.follow()), content)
            return judged.ruling

        return retry_conflicts(record)

    def _inspect(self, base: Arrays) -> frozenset[str]:
        """Check a global model, and give those of its tensors that the module calls buffers."""
        if self._runner is None:
            return frozenset()
        self._runner.check(base)
        if self._reviewer.clean is not None:
            self._check_weights(base)
            self._reviewer.clean.inspect_base(base)
        return frozenset(match_names(self._runner.buffers, base).values())
