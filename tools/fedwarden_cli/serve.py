"""`fedwarden serve`: each service as a process, or all three in one."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fedwarden.config.settings import load_settings
from fedwarden.errors import needs_extra
from fedwarden_cli import servers
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.options import App, Config, Insecure
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.service import serve as serve_reputation
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import processes, run
from fedwarden_serving.webhook_endpoint import WebhookEndpoint, WebhookSettings

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings

app = App(help="Run a service until SIGTERM or Ctrl-C.", no_args_is_help=True)


@dataclass(frozen=True)
class ProcessOptions:
    """The options of every service's process."""

    config: Config = None
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where to listen; port 0 picks a free one.")
    ] = None
    insecure: Insecure = False
    address_file: Annotated[
        Path | None,
        Option(help="Write the bound address to this file."),
    ] = None
    stop_with_stdin: Annotated[bool, Option("--stop-with-stdin", hidden=True)] = False

    def prepare(self) -> tuple[Path | None, dict[str, Any]]:
        """Prepare the process, and return the settings file and the flags that override it."""
        if self.stop_with_stdin:
            processes.stop_with_stdin()
        configure_logging(self.config)
        flags = {"listen": self.listen, "address_file": self.address_file}
        return self.config, {**flags, "insecure": self.insecure or None}


@app.command()
def detector(
    process: ProcessOptions,
    reputation: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The reputation service's address.")
    ] = None,
) -> None:
    """Review clients' updates. By default it serves any federation on loopback, with SQLite."""
    config, flags = process.prepare()
    settings = load_settings(DetectorSettings, "detector", config, reputation=reputation, **flags)
    _require_loaded_base(settings, config)
    embedded = webhook = None
    if settings.reputation is None:
        embedded = load_settings(
            ReputationSettings, "reputation", config, insecure=flags["insecure"]
        )
        webhook = _webhook(config)
    run(servers.serve_detector(settings, embedded, webhook))


@app.command()
def reputation(process: ProcessOptions) -> None:
    """Store clients' reputations and history, in Redis or SQLite."""
    config, flags = process.prepare()
    settings = load_settings(ReputationSettings, "reputation", config, **flags)
    run(serve_reputation(settings, _webhook(config)))


@app.command()
def aggregator(
    process: ProcessOptions,
    detector: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The detector's address.")
    ] = None,
) -> None:
    """Run the training rounds: send workers the model, and merge their reviewed updates."""
    config, flags = process.prepare()
    settings = _aggregator_settings(config, detector=detector, **flags)
    from fedwarden_aggregator.service import serve

    run(serve(settings, _webhook(config)))


@app.command("all")
def everything(process: ProcessOptions) -> None:
    """Run the three services in one process. --listen and --address-file are the aggregator's."""
    config, flags = process.prepare()
    detector = load_settings(DetectorSettings, "detector", config, insecure=flags["insecure"])
    reputation = load_settings(ReputationSettings, "reputation", config, insecure=flags["insecure"])
    _require_loaded_base(detector, config)
    aggregator = _aggregator_settings(config, **flags)
    run(servers.serve_all(aggregator, detector, reputation, _webhook(config)))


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
