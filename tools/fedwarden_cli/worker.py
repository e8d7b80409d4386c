"""`fedwarden worker`: one site, with the built-in trainer."""

import logging
import signal
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.addresses import require_tls
from fedwarden.config.factories import build_model
from fedwarden.config.settings import load_settings
from fedwarden.data import is_table, table_model
from fedwarden.errors import InputError
from fedwarden.tasks.frozen import twin_digests, unloaded_base
from fedwarden.tasks.reading import read_samples
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import Config, Insecure
from fedwarden_worker.renewal import renewing
from fedwarden_worker.settings import WorkerSettings

_ALONE = nullcontext()
_log = logging.getLogger("fedwarden.worker")
app = typer.Typer()


@app.command()
def worker(
    config: Config = None,
    aggregator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The aggregator's address.")
    ] = None,
    client_id: Annotated[
        str | None, typer.Option(help="This site's id. Under TLS the certificate gives it.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The function that builds the model.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A table, an .npz file or an image folder.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the trained model here, as safetensors.")
    ] = None,
    insecure: Insecure = False,
) -> None:
    """Join a federation as one client, and train on this site's data until the last round."""
    # A container's first process ignores a SIGTERM that it does not handle.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure_logging(config)
    flags = {"aggregator": aggregator, "client_id": client_id, "model": model, "data": data}
    settings = load_settings(
        WorkerSettings, "worker", config, out=out, insecure=insecure or None, **flags
    )
    run_site(settings)


def run_site(settings: WorkerSettings, turn: AbstractContextManager[object] = _ALONE) -> None:
    """Sites that share a process hold the same `turn` whenever they use torch."""
    require_tls(settings.aggregator, bool(settings.tls), insecure=settings.insecure)
    if settings.client_id is None and settings.tls is None:
        raise InputError("A worker needs an id: give --client-id, or a certificate in worker.tls.")
    if settings.out and not settings.out.parent.is_dir():
        raise InputError(f"The folder of {settings.out} does not exist.")
    if settings.model is None and (settings.schema_file or not is_table(settings.data)):
        raise InputError(
            "A worker needs a model: give --model, or set worker.model. Only a site with a table "
            "and no schema gets its model from a study."
        )
    with renewing(settings):
        if settings.model:
            with turn:
                samples = read_samples(settings.data, settings)
                data, held_out = settings.hold_out(samples, settings.test_share)
                twin = twin_digests(settings)
                module = build_model(settings.model, settings.base_weights, extra="worker")
                if warning := unloaded_base(module, settings, twin=twin):
                    _log.warning("%s", warning)
        else:
            from fedwarden_worker.study import schema_path, study_data

            schema, data, held_out = study_data(settings)
            settings = settings.model_copy(update={"schema_file": schema_path(settings)})
            with turn:
                module = table_model(schema)
        from fedwarden_worker import builtin

        for line in builtin.run_site(settings, module, data, held_out, turn):
            print(line)
