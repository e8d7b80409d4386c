"""Gathers a model card's facts from the settings, the aggregator's folder and the store."""

import dataclasses
import hashlib
import platform
import time
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from fedwarden.config.settings import load_settings
from fedwarden.data import read_schema
from fedwarden.errors import InputError
from fedwarden.policies import Policy
from fedwarden.stores.archive import all_client_ids
from fedwarden.stores.records import Snapshot
from fedwarden.wire.progress import Best, Phase
from fedwarden.wire.site_metrics import COUNT
from fedwarden_aggregator.checkpoints import Model, file_content
from fedwarden_aggregator.cohort_store import read_cohorts
from fedwarden_aggregator.public_settings import public_settings
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import read_journal
from fedwarden_aggregator.stored_status import stored_status
from fedwarden_cli.class_names import class_names
from fedwarden_cli.export import model_to_write, stored_model
from fedwarden_cli.federation_reader import own_store
from fedwarden_cli.operator_common import StoreOptions
from fedwarden_cli.rehearsal.marker import was_rehearsed
from fedwarden_cli.rehearsal.site_files import site_id, split_files
from fedwarden_detector.settings import DetectorSettings, FederationSettings
from fedwarden_operator.card.facts import CardFacts, ModelFile, Origin
from fedwarden_operator.card.reviews import Reviews
from fedwarden_operator.overview import history

_PACKAGES = ("fedwarden", "torch", "numpy", "safetensors", "grpcio")
_EXPORTED = Path("model.safetensors")


def read_facts(config: Path | None, number: int | None, *, best: bool, min_cases: int) -> CardFacts:
    settings = load_settings(AggregatorSettings, "aggregator", config)
    folder, name = settings.state_dir, settings.federation
    served = load_settings(DetectorSettings, "detector", config).federations
    federation = served.get(name) or FederationSettings()
    status = stored_status(settings, 0, "")
    if not (status and status.finished_rounds):
        raise InputError(f"No round has finished in {folder}, so there is no model to describe.")
    with closing(read_journal(folder, name, settings.bucket(name))) as journal:
        number, chosen, carried = stored_model(settings, journal, number, best=best)
        last, members = journal.progress().finished, journal.members()
        request_ids = {each.request_id for each in journal.summaries() if each.round <= number}
        rounds = journal.summaries_of(range(max(1, number - 100), number + 1))
        finals = journal.final_evaluations()
    if not rounds or rounds[-1].round != number:
        raise InputError(f"The figures of round {number} are gone: see aggregator.keep_rounds.")
    snapshot, reviews = _read_store(config, name, request_ids)
    cohorts = {each.site: each for each in read_cohorts(folder)}
    sites = sorted({*members, *cohorts, *reviews.judged})
    rows = {site: each.rows for site, each in cohorts.items() if each.rows is not None}
    rows |= {site: each.rows for site, each in status.privacy.items() if each.rows}
    for summary in rounds:
        reports = summary.training.sites if summary.training else {}
        rows |= {k: v.num_examples for k, v in reports.items() if COUNT not in v.withheld}
    # Workers that were started by hand on the files of a split rehearse too.
    rehearsed = was_rehearsed(folder) or bool({*sites} & {*map(site_id, split_files(config))})
    schema = read_schema(federation.schema_file) if federation.schema_file else None
    return CardFacts(
        federation=name,
        written=time.time(),
        origin=Origin.REHEARSAL if rehearsed else Origin.SITES,
        summary=rounds[-1],
        last_round=last,
        finished=status.phase is Phase.FINISHED or bool(finals),
        chosen_by=_criterion(chosen),
        model=_model_file(carried, federation, number),
        inputs=[each.name for each in schema.inputs] if schema else (),
        labels=[each.name for each in schema.labels] if schema else (),
        classes=class_names(config, name),
        standings={site: snapshot.standing(site) for site in sites},
        cohorts=cohorts,
        training_rows=rows,
        finals=finals,
        screenings={k: v for k, v in snapshot.screenings.items() if k in sites},
        reviews=reviews,
        switched_off=federation.policy_options.get("without", ()),
        encrypted=settings.tls is not None,
        settings=public_settings(settings) | _federation_settings(federation),
        versions=_versions(),
        min_cases=min_cases,
        privacy=status.privacy,
    )


def _read_store(config: Path | None, name: str, request_ids: set[str]) -> tuple[Snapshot, Reviews]:
    """The project's own file comes first, since another project's services may have its ports."""
    source = StoreOptions(config, federation=name, store_file=own_store(config))
    with source.connect() as (store, _):
        snapshot = store.read(name, all_client_ids(store, name), brief=True)
        entries = history(store, name, 0, snapshot.federation.revision)
        return snapshot, Reviews.of(entries, request_ids)


def _criterion(best: Best | None) -> str:
    if best is None:
        return ""
    if best.source == "sites":
        return f"the sites' median {best.metric}"
    return f"the {best.metric} on the server's test set"


def _model_file(carried: Model, federation: FederationSettings, number: int) -> ModelFile:
    model, whole = model_to_write(_EXPORTED, carried, federation.model, federation.base_weights)
    content = file_content(model)
    return ModelFile(
        command=f"fedwarden export {_EXPORTED} --round {number}",
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        tensors=len(model.arrays),
        values=sum(each.size for each in model.arrays.values()),
        whole=whole,
    )


def _federation_settings(federation: FederationSettings) -> dict[str, str]:
    """Files go by their names, without this machine's folders."""
    keys = ("model", "base_weights", "loss", "clean_set", "clean_set_factory", "test_set", "screen")
    shown = {key: Path(value).name for key in keys if (value := getattr(federation, key))}
    policy = Policy.of(federation.policy, **federation.policy_options)
    # An option that is a secret is also left out of its policy's repr.
    fields = [each.name for each in dataclasses.fields(policy) if each.repr]  # type: ignore[arg-type]
    options = (f"{key} = {value}" for key in fields if (value := getattr(policy, key)) != ())
    return shown | {"policy": federation.policy, "policy_options": ", ".join(options)}


def _versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found | {"Python": platform.python_version()}
