"""`fedwarden serve`: each service as a process, or all three in one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedwarden.config.settings import load_settings
from fedwarden.errors import needs_extra
from fedwarden_cli import servers
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import Config
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.service import serve as serve_reputation
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import processes, run
from fedwarden_serving.webhook_endpoint import WebhookEndpoint, WebhookSettings

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings

app = typer.Typer(help="Run a service until SIGTERM or Ctrl-C.", no_args_is_help=True)

Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where to listen; port 0 picks a free one.")
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow listening beyond loopback without TLS.")
]
AddressFile = Annotated[Path | None, typer.Option(help="Write the bound address to this file.")]
StopWithStdin = Annotated[bool, typer.Option("--stop-with-stdin", hidden=True)]


@app.command()
def detector(
    config: Config = None,
    listen: Listen = None,
    reputation: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The reputation service's address.")
    ] = None,
    insecure: Insecure = False,
    address_file: AddressFile = None,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Review clients' updates. By default it serves any federation on loopback, with SQLite."""
    flags = _prepare_process(config, listen, insecure, address_file, stop_with_stdin)
    settings = load_settings(DetectorSettings, "detector", config, reputation=reputation, **flags)
    _require_loaded_base(settings, config)
    embedded = webhook = None
    if settings.reputation is None:
        embedded = load_settings(ReputationSettings, "reputation", config)
        webhook = _webhook(config)
    run(servers.serve_detector(settings, embedded, webhook))


@app.command()
def reputation(
    config: Config = None,
    listen: Listen = None,
    insecure: Insecure = False,
    address_file: AddressFile = None,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Store clients' reputations and history, in Redis or SQLite."""
    flags = _prepare_process(config, listen, insecure, address_file, stop_with_stdin)
    settings = load_settings(ReputationSettings, "reputation", config, **flags)
    run(serve_reputation(settings, _webhook(config)))


@app.command()
def aggregator(
    config: Config = None,
    listen: Listen = None,
    detector: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The detector's address.")
    ] = None,
    insecure: Insecure = False,
    address_file: AddressFile = None,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Run the training rounds: send workers the model, and merge their reviewed updates."""
    flags = _prepare_process(config, listen, insecure, address_file, stop_with_stdin)
    settings = _aggregator_settings(config, detector=detector, **flags)
    from fedwarden_aggregator.service import serve

    run(serve(settings, _webhook(config)))


@app.command("all")
def everything(
    config: Config = None,
    listen: Listen = None,
    insecure: Insecure = False,
    address_file: AddressFile = None,
    stop_with_stdin: StopWithStdin = False,
) -> None:
    """Run the three services in one process. --listen and --address-file are the aggregator's."""
    flags = _prepare_process(config, listen, insecure, address_file, stop_with_stdin)
    detector = load_settings(DetectorSettings, "detector", config, insecure=flags["insecure"])
    reputation = load_settings(ReputationSettings, "reputation", config, insecure=flags["insecure"])
    _require_loaded_base(detector, config)
    aggregator = _aggregator_settings(config, **flags)
    run(servers.serve_all(aggregator, detector, reputation, _webhook(config)))


def _prepare_process(
    config: Path | None,
    listen: str | None,
    insecure: bool,
    address_file: Path | None,
    stop_with_stdin: bool,
) -> dict[str, Any]:
    """Prepare the process, and return the flags as settings."""
    if stop_with_stdin:
        processes.stop_with_stdin()
    configure_logging(config)
    return {"listen": listen, "insecure": insecure or None, "address_file": address_file}


def _webhook(config: Path | None) -> WebhookEndpoint | None:
    settings = load_settings(WebhookSettings, "webhook", config)
    return WebhookEndpoint(settings) if settings.url else None


def _require_loaded_base(settings: DetectorSettings, config: Path | None) -> None:
    if any(each.model for each in settings.federations.values()):
        with needs_extra("detector"):
            from fedwarden_cli.checks.frozen_base import require_loaded_base

            require_loaded_base(settings, config)


def _aggregator_settings(config: Path | None, **flags: Any) -> "AggregatorSettings":
    with needs_extra("aggregator"):
        from fedwarden_aggregator.settings import AggregatorSettings
        from fedwarden_cli.export import ensure_initial_model

    settings = load_settings(AggregatorSettings, "aggregator", config, **flags)
    ensure_initial_model(settings, config)
    return settings
