"""`fedwarden rehearse`."""

import signal
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings, read_tables
from fedwarden.errors import InputError, UnavailableError
from fedwarden.wire.progress import Status, StatusClient
from fedwarden.wording import some_of
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import read_journal
from fedwarden_cli.export import ensure_initial_model
from fedwarden_cli.options import DEFAULT_CONFIG, Config
from fedwarden_cli.rehearsal.marker import mark_rehearsed
from fedwarden_cli.rehearsal.processes import Processes
from fedwarden_cli.rehearsal.progress import ProgressLines
from fedwarden_cli.rehearsal.site_files import sites_of, split_files
from fedwarden_cli.site_tables import print_sites
from fedwarden_cli.terminal import say
from fedwarden_detector.settings import DetectorSettings
from fedwarden_operator.formatting import count
from fedwarden_operator.metrics import best_text
from fedwarden_operator.privacy import privacy_table

app = typer.Typer()

_POLL_SECONDS = 0.25
_HOLD_SECONDS = 20.0
"""A problem that lasts this long ends the rehearsal, since nobody is there to mend it."""
_NO_DEADLINE = 30 * 86_400
"""The sites take turns, so a deadline would drop updates that separate workers send in time."""


@app.command()
def rehearse(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Each site's data. By default, the files site-* that `init` or `split` wrote."
        ),
    ] = None,
    config: Config = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, help="Train up to this round, not to aggregator.rounds.")
    ] = None,
) -> None:
    """Run a project's services and all its sites on this machine, then stop them. It resumes."""
    if config is None:
        raise InputError(
            f"There is no {DEFAULT_CONFIG} here: make a project with `fedwarden init`."
        )
    _refuse_real_study(config)
    settings = load_settings(AggregatorSettings, "aggregator", config, rounds=rounds)
    sites = sites_of(files or split_files(config))
    finished = _check_sites(settings, sites)
    logs = config.parent / "logs"
    resuming = f", from round {finished + 1}" * (0 < finished < settings.rounds)
    say(f"Rehearsing with {count(len(sites), 'site')}{resuming}. The logs are in {logs}/.")
    sys.stdout.flush()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            processes = Processes(config, logs, stack)
            address = _start_services(processes, settings, config, len(sites))
            mark_rehearsed(settings.state_dir)
            processes.start_sites(address, sites)
            client = stack.enter_context(closing(StatusClient(address, timeout=2)))
            status = _follow(processes, client, ProgressLines(finished, settings.best_metric))
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from the last finished round.")
        raise
    say(f"The rehearsal ended after round {status.finished_rounds}. Its services have stopped.")
    if status.waiting_for:
        say(status.waiting_for)
    if status.privacy:
        print_sites(privacy_table(status.privacy))
    if best := status.best if status.best and status.best.summary else None:
        say(f"Best model: {best_text(best, status.history)}.")
    chosen = " --best" * bool(best)
    commands = ["report", f"export trained.safetensors{chosen}", f"card card.html{chosen}"]
    print("Next:", *(f"fedwarden {each}" for each in commands), sep="\n    ")


def _refuse_real_study(config: Path) -> None:
    """Rounds on made-up sites must never enter the model or the history of real ones."""
    tables = read_tables(config)
    if "study" in tables.get("aggregator", {}) or any("tls" in each for each in tables.values()):
        raise InputError(
            f"{config} is set up for real sites, with TLS or a study, and a rehearsal would train "
            "into its state. Rehearse in a folder of its own, which "
            "`fedwarden init DIR --data FILE --label COLUMN --by COLUMN` makes."
        )


def _check_sites(settings: AggregatorSettings, sites: Mapping[str, Path]) -> int:
    """Refuse sites with which no round could close, and return how many rounds have finished."""
    if not sites:
        raise InputError(
            "There are no files site-* beside worker.data: write them with `fedwarden split`, "
            "or name each site's file after `fedwarden rehearse`."
        )
    if len(sites) < settings.quorum:
        raise InputError(
            f"A round needs aggregator.quorum = {settings.quorum} updates, and there are files "
            f"for {count(len(sites), 'site')}: lower the quorum, or add sites."
        )
    folder, federation = settings.state_dir, settings.federation
    with closing(read_journal(folder, federation, settings.bucket(federation))) as journal:
        if absent := sorted(journal.members().keys() - sites.keys()):
            raise InputError(
                f"The run in {folder} has sites that have no file: {some_of(map(repr, absent))}. "
                "Give their files, or delete the project's state to start afresh."
            )
        return journal.progress().finished


def _start_services(
    processes: Processes, settings: AggregatorSettings, config: Path, sites: int
) -> str:
    """Return the aggregator's address."""
    flags = []
    if load_settings(DetectorSettings, "detector", config).reputation:  # Else it opens the store.
        flags = [f"--reputation={processes.start_service('reputation').wait_listening()}"]
    detector = processes.start_service("detector", *flags)
    ensure_initial_model(settings, config)
    return processes.start_service(
        "aggregator",
        f"--detector={detector.wait_listening()}",
        rounds=settings.rounds,
        min_clients=sites,
        deadline_seconds=_NO_DEADLINE,
        absent_seconds=_NO_DEADLINE,
    ).wait_listening()


def _follow(processes: Processes, client: StatusClient, lines: ProgressLines) -> Status:
    """Show the progress until the sites have finished, and return the last status."""
    healthy, finished_rounds = time.monotonic(), 0
    while True:
        done = processes.sites_finished()
        try:
            status = client.read(lines.shown, site_rounds=0)
        except UnavailableError as error:
            problem = str(error)
        else:
            lines.show(status)
            if done:
                return status
            problem = status.problem if status.finished_rounds == finished_rounds else ""
            finished_rounds = status.finished_rounds
        if not problem:
            healthy = time.monotonic()
        elif time.monotonic() - healthy > _HOLD_SECONDS:
            raise UnavailableError(f"The rehearsal cannot go on. {problem}")
        time.sleep(_POLL_SECONDS)
