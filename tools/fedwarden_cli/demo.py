"""`fedwarden demo`: a poisoned federation, whole on this machine or a part at a time."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings, tls_of
from fedwarden.errors import InputError
from fedwarden.tensors import Weights
from fedwarden.wire.site_metrics import Metrics
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import Config
from fedwarden_lab.demo.settings import DemoSettings
from fedwarden_worker import Task, Worker
from fedwarden_worker.settings import ConnectionSettings

app = typer.Typer(subcommand_metavar="[COMMAND]")

Attack = Annotated[
    str, typer.Option(metavar="NAME", help="What the poisoners do. See `fedwarden bench --list`.")
]
Data = Annotated[
    Path | None,
    typer.Option(help="All of Fashion-MNIST: a folder of its IDX files. By default, a subset."),
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the split, the model and the attack.")]


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    attack: Attack = DemoSettings.attack,
    rounds: Annotated[
        int, typer.Option(min=1, max=10_000, help="Of each run.")
    ] = DemoSettings.rounds,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("fedwarden-demo"),
    data: Data = None,
    seed: Seed = DemoSettings.seed,
) -> None:
    """Run a poisoned federation over gRPC, with the defence and without. It needs no network."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if context.invoked_subcommand is None:
        from fedwarden_lab.demo.run import run_demo

        run_demo(DemoSettings(attack=attack, rounds=rounds, seed=seed, data=data), out)
    elif (attack, data, seed) != (DemoSettings.attack, None, DemoSettings.seed):
        raise InputError(f"Give the options after `demo {context.invoked_subcommand}`.")


@app.command()
def files(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")],
    data: Data = None,
    seed: Seed = DemoSettings.seed,
) -> None:
    """Write the demo's first model, clean set, test set and screen, for services of your own."""
    from fedwarden_lab.demo.files import write_files
    from fedwarden_lab.demo.sites import DemoFederation

    write_files(DemoFederation(DemoSettings(seed=seed, data=data)), folder)
    print(f"Wrote the first model, the clean set, the test set and the screen to {folder}.")


@app.command()
def site(
    number: Annotated[int, typer.Argument(min=0, help="Which site, from 0.")],
    config: Config = None,
    sites: Annotated[int, typer.Option(min=1, help="How many there are.")] = DemoSettings.sites,
    poisoners: Annotated[int, typer.Option(min=0, help="The last sites.")] = DemoSettings.poisoners,
    faulty: Annotated[
        int, typer.Option(min=0, help="The sites before those, with blurred or noisy images.")
    ] = DemoSettings.faulty,
    attack: Attack = DemoSettings.attack,
    pause: Annotated[float, typer.Option(min=0, help="Seconds to idle in each round.")] = 0,
    data: Data = None,
    seed: Seed = DemoSettings.seed,
) -> None:
    """Run one of the demo's sites, against the aggregator that the worker settings name."""
    if number >= sites:
        raise InputError(f"There is no site {number}: {sites} sites run from 0 to {sites - 1}.")
    chosen = DemoSettings(
        attack, sites=sites, poisoners=poisoners, faulty=faulty, seed=seed, data=data
    )
    configure_logging(config)
    settings = load_settings(ConnectionSettings, "worker", config)
    from fedwarden_lab.demo.sites import DemoFederation

    federation = DemoFederation(chosen)
    own = federation.sites[number]
    train = federation.training_functions()[own.name]

    def train_slowly(task: Task) -> tuple[Weights, int] | tuple[Weights, int, Metrics]:
        time.sleep(pause)
        return train(task)

    Worker(
        settings.aggregator,
        train_slowly,
        client_id=settings.client_id or (None if settings.tls else own.name),
        images=own.samples.x,
        tls=tls_of(settings.tls),
        insecure=settings.insecure,
        timeout=settings.timeout_seconds,
        state_dir=None,
    ).run()
