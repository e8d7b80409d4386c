"""One guard for each federation, built from the settings before the detector listens."""

import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedwarden.config.factories import build_model, call_factory
from fedwarden.data import Dataset, TableSchema, as_model_input, read_schema
from fedwarden.data.labels import numbered
from fedwarden.data.site_encoding import encoding_of
from fedwarden.data.vocabulary import read_vocabulary
from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden.guards.local import LocalGuard
from fedwarden.numerics.executors import Executor
from fedwarden.policies import Policy
from fedwarden.stores import Store
from fedwarden.tasks.frozen import RandomParameters, twin_digests
from fedwarden.tasks.reading import metrics_of, objective_for, read_samples, shared_settings
from fedwarden.waffle import Screen
from fedwarden.wire.encoding import Encoding
from fedwarden_detector.settings import FederationSettings
from fedwarden_serving.federation_names import require_known_federation

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet

_Pair = tuple[Any, Any]
_ANY_NUMBER = sys.maxsize  # `receive_round` has already applied `limits.max_updates`.


class FederationGuards:
    """The constructor raises if a federation's model, data or screen cannot be loaded."""

    def __init__(
        self,
        settings: Mapping[str, FederationSettings],
        store: Store,
        executor: Executor | None = None,
        spool_dir: Path | None = None,
    ) -> None:
        self._settings, self._store, self._executor = settings, store, executor
        self._spool_dir = spool_dir
        self._guards: dict[str, LocalGuard] = {}
        self._encodings: dict[str, Encoding] = {}
        self._schemas: dict[str, TableSchema] = {}
        self._loading = threading.Lock()
        for name, each in settings.items():
            self._encodings[name] = self._load(name, each.before_schema() if each.study else each)

    def _load(self, name: str, settings: FederationSettings) -> Encoding:
        try:
            samples = _samples(settings)
            self._guards[name] = build_guard(
                name, settings, self._store, self._executor, samples, self._spool_dir
            )
            schema = read_schema(settings.schema_file) if settings.schema_file else None
            shared = shared_settings(settings, runs_model=settings.runs_model)
        except FedwardenError as error:
            raise type(error)(f"Federation {name!r}: {error}") from error
        return encoding_of(schema, samples[1], shared)

    def follow_schema(self, name: str) -> None:
        """Load a study's model and data, unless they were loaded by this schema. It may block."""
        each = self._settings.get(name)
        if not (each and each.study and each.schema_file and each.runs_model):
            return
        if not each.schema_file.exists():
            raise UnavailableError(
                f"The detector needs the study's schema as {each.schema_file}: copy schema.json "
                "there from the aggregator's state folder."
            )
        with self._loading:
            if (schema := read_schema(each.schema_file)) != self._schemas.get(name):
                self._load(name, each)
                self._schemas[name] = schema

    def guard(self, name: str) -> LocalGuard:
        if not self._guards:
            return LocalGuard(
                store=self._store, federation=name, max_updates=_ANY_NUMBER, executor=self._executor
            )
        require_known_federation(name, self._guards)
        return self._guards[name]

    def encoding(self, name: str) -> Encoding:
        """How the federation's sites must encode their data."""
        return self._encodings.get(name, Encoding())

    def has_test_set(self, name: str) -> bool:
        settings = self._settings.get(name)
        return settings is not None and bool(settings.test_set or settings.test_set_factory)


def build_guard(
    name: str,
    settings: FederationSettings,
    store: Store,
    executor: Executor | None = None,
    samples: tuple[list[_Pair | None], Sequence[str]] | None = None,
    spool_dir: Path | None = None,
) -> LocalGuard:
    (clean, test), classes = samples or _samples(settings)
    model, random = None, None
    if settings.model:
        twin = twin_digests(settings, "detector") if clean or test else None
        model = build_model(settings.model, settings.base_weights, extra="detector")
        random = RandomParameters(model, settings, twin) if twin else None
    return LocalGuard(
        model,
        clean,
        policy=Policy.of(settings.policy, **settings.policy_options),
        store=store,
        screen=Screen.load(settings.screen) if settings.screen else None,
        federation=name,
        observe_only=settings.observe_only,
        test=test,
        loss=objective_for(settings),
        metrics=metrics_of(settings),
        device=settings.device,
        max_updates=_ANY_NUMBER,
        executor=executor,
        classes=classes,
        feature_names=_feature_names(settings),
        check_weights=random.require_carried if random else None,
        spool_dir=spool_dir,
        share_base=True,
    )


def build_clean_set(settings: FederationSettings) -> "CleanSet | None":
    """The federation's clean set, for use without a guard."""
    from fedwarden.tasks import cleanset, runner, samples

    (clean, _), classes = _samples(settings)
    if not (settings.model and clean):
        return None
    model = build_model(settings.model, settings.base_weights, extra="detector")
    trusted, loss = samples.Samples.of(clean, "clean set"), objective_for(settings)
    names = _feature_names(settings)
    own = runner.Runner(model, settings.device, share_base=True)
    return cleanset.CleanSet(own, trusted, loss, classes, names)


def _feature_names(settings: FederationSettings) -> Sequence[str]:
    if settings.vocabulary:
        return read_vocabulary(settings.vocabulary)
    return read_schema(settings.schema_file).features if settings.schema_file else ()


def _samples(settings: FederationSettings) -> tuple[list[_Pair | None], Sequence[str]]:
    """The clean set and the test set, and the names of their labels in the one order of both."""
    classes = settings.classes
    pairs: list[_Pair | None] = []
    for path, factory, split in (
        (settings.clean_set, settings.clean_set_factory, "train"),
        (settings.test_set, settings.test_set_factory, "test"),
    ):
        if path:
            data = read_samples(path, settings, split, classes)
            classes = data.classes
            if split == "train":
                require_every_class(path, data)
            pairs.append((as_model_input(data.x), data.y))
        elif factory:
            pairs.append(call_factory(factory))
        else:
            pairs.append(None)
    return pairs, classes or ()


def require_every_class(path: Path, data: Dataset) -> None:
    """The guard checks this too, but knows the classes only by number."""
    from fedwarden.tasks.cleanset import MIN_PER_CLASS

    if not data.classes or data.y.ndim > 1 or data.y.dtype != np.int64:
        return
    sizes = np.bincount(data.y, minlength=len(data.classes))
    if scarce := np.flatnonzero(sizes < MIN_PER_CLASS).tolist():
        listed = ", ".join(f"{sizes[c]} of class {data.classes[c]!r}" for c in scarce[:10])
        gaps = numbered(data.classes) and not sizes.all()
        raise InputError(
            f"The clean set {path} needs at least {MIN_PER_CLASS} samples of each class, "
            f"and has {listed}{', ...' * (len(scarce) > 10)}."
            + " If the classes do not count from 0 without gaps, list them as `classes`."
            * gaps
        )
