"""`fedwarden worker`: one site, with the built-in trainer."""

import logging
import signal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedwarden.config.addresses import require_tls
from fedwarden.config.factories import build_model, load_loss
from fedwarden.config.settings import load_settings, tls_of
from fedwarden.data import hold_out
from fedwarden.errors import DeniedError, InputError
from fedwarden.tasks.frozen import unloaded_base
from fedwarden.tasks.reading import loss_of, metrics_of, read_samples, shared_settings
from fedwarden.tensors import Weights
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import Config, Insecure
from fedwarden_worker import Task, Worker
from fedwarden_worker.hyperparameters import KEYS
from fedwarden_worker.settings import WorkerSettings

if TYPE_CHECKING:
    import torch

    from fedwarden.data import Dataset
    from fedwarden_worker.trainer import MakeOptimizer, TorchTrainer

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
    require_tls(settings.aggregator, bool(settings.tls), insecure=settings.insecure)
    if settings.client_id is None and settings.tls is None:
        raise InputError("A worker needs an id: give --client-id, or a certificate in worker.tls.")
    if settings.out and not settings.out.parent.is_dir():
        raise InputError(f"The folder of {settings.out} does not exist.")
    dataset, held_out = hold_out(read_samples(settings.data, settings), settings.test_share)
    module = build_model(settings.model, settings.base_weights, extra="worker")
    if warning := unloaded_base(module, settings):
        _log.warning("%s", warning)
    trainer = _trainer(settings, module, dataset, held_out)
    known = set(KEYS)

    def train(task: Task) -> tuple[Weights, int, dict[str, float]]:
        if unused := sorted(set(task.config) - known):
            _log.warning("The trainer ignores %s of task_config; it reads %s.", unused, list(KEYS))
            known.update(unused)
        return trainer.train(task)

    trained = Worker(
        settings.aggregator,
        train,
        evaluate=None if held_out is None else trainer.evaluate,
        client_id=settings.client_id,
        images=dataset.x,
        pixel_range=settings.pixel_range,
        schema=dataset.schema,
        classes=dataset.classes,
        shared=shared_settings(settings),
        tls=tls_of(settings.tls),
        insecure=settings.insecure,
        timeout=settings.timeout_seconds,
    ).run()
    if settings.out:
        if trained is None:
            raise DeniedError(
                f"This site gets no trained model, so {settings.out} was not written."
            )
        trainer.load(trained)
        trainer.save(settings.out)
        print(f"Wrote the trained model to {settings.out}.")


def _trainer(
    settings: WorkerSettings, model: "torch.nn.Module", data: "Dataset", held_out: "Dataset | None"
) -> "TorchTrainer":
    from fedwarden_worker.trainer import TorchTrainer

    return TorchTrainer(
        model,
        data.x,
        data.y,
        _optimizer(settings),
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        device=settings.device,
        loss=load_loss(loss_of(settings)),
        proximal_mu=settings.proximal_mu,
        test=None if held_out is None else (held_out.x, held_out.y),
        metrics=metrics_of(settings),
    )


def _optimizer(settings: WorkerSettings) -> "MakeOptimizer":
    from torch.optim import SGD, AdamW

    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "adamw":
        return partial(AdamW, lr=rate, weight_decay=decay)
    return partial(SGD, lr=rate, momentum=settings.momentum, weight_decay=decay)
