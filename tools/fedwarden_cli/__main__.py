"""The `fedwarden` command. It loads only the module of the command that is asked for."""

import importlib
import inspect
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple, get_type_hints

from fedwarden.errors import DataWarning, FedwardenError, InputError, needs_extra


class Command(NamedTuple):
    """A module of this package with a typer `app`, and the extra that brings its imports."""

    module: str
    extra: str
    summary: str


COMMANDS = {
    "demo": Command("demo", "all", "Run a federation under attack, with the defence and without."),
    "init": Command("init", "cli", "Create a project: settings, a model and the commands to run."),
    "split": Command("split", "cli", "Partition a data set into clean, test and per-site files."),
    "check": Command("check", "cli", "Check the settings, model and data before starting."),
    "serve": Command("serve", "serving", "Run the aggregator, detector or reputation service."),
    "invite": Command("invite", "serving", "Write the one file that a site needs to join."),
    "join": Command("join", "worker", "Join a study with an invitation, and train on your data."),
    "rehearse": Command("rehearse", "all", "Run a project's services and sites on this machine."),
    "worker": Command("worker", "worker", "Train as one client of a federation."),
    "sent": Command("sent", "worker", "List all that this site has sent."),
    "waffle": Command("waffle", "waffle", "Train or try the screen that refuses corrupted images."),
    "certs": Command("certs", "serving", "Create a CA, and issue or revoke TLS certificates."),
    "status": Command("status", "cli", "Show a federation's progress, metrics and problems."),
    "cohorts": Command("cohorts", "cli", "Compare the sites' columns, from their statistics."),
    "clients": Command("clients", "cli", "List the clients, with their standing and reputation."),
    "explain": Command("explain", "cli", "Explain a client's verdicts, with the evidence."),
    "history": Command("history", "cli", "Write a federation's history as CSV, for an audit."),
    "report": Command("report", "dashboard", "Write a federation's history as one HTML file."),
    "card": Command("card", "aggregator", "Write a model card, as for an ethics board."),
    "dashboard": Command(
        "dashboard", "dashboard", "Serve the HTML report as a live, read-only web page."
    ),
    "ban": Command("ban", "cli", "Exclude a client until it is pardoned."),
    "pardon": Command("pardon", "cli", "Lift a client's ban or exclusion."),
    "vouch": Command("vouch", "cli", "Overrule the screen and the clean set for a client."),
    "reputation": Command("reputation", "cli", "Back up or restore a federation's reputations."),
    "export": Command("export", "aggregator", "Write the trained model as safetensors."),
    "scan": Command("scan", "detector", "Look for a backdoor in a finished model."),
    "rollback": Command("rollback", "aggregator", "Return the model to an earlier round."),
    "bench": Command("bench", "lab", "Compare defences under attack, in simulation."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 1 on an expected error and 2 on wrong usage."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # gRPC's own log repeats what our errors say. It reads this when it is first imported.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if name in ("--help", "-h"):
        print(_help())
    elif name == "--version":
        print(f"fedwarden {version('fedwarden')}")
    else:
        warnings.formatwarning = _format_warning
        try:
            _run(name, rest)
        except MemoryError as error:
            print(f"error: Memory ran out. {_one_line(str(error))}".rstrip(), file=sys.stderr)
            sys.exit(1)
        except (FedwardenError, OSError) as error:
            print(f"error: {_one_line(str(error))}", file=sys.stderr)
            sys.exit(1 if name in COMMANDS else 2)
        except KeyboardInterrupt:
            sys.exit(130)


def _run(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}; choose from {', '.join(COMMANDS)}.")
    with needs_extra(COMMANDS[name].extra):
        import typer.main

        app = importlib.import_module(f"fedwarden_cli.{COMMANDS[name].module}").app
        # Not `app()`, whose tracebacks show local variables, and with them any secret.
        command = typer.main.get_command(app)
        command.params = [each for each in command.params if "_completion" not in str(each.name)]
        _describe_arguments(command)
        command.main(arguments, f"fedwarden {name}", help_option_names=["-h", "--help"])


def _describe_arguments(command: Any) -> None:
    """Restore each argument's help from its annotation, since some releases of Click drop it."""
    for each in command.params:
        if each.param_type_name == "argument" and not each.help:
            hints = get_type_hints(inspect.unwrap(command.callback), include_extras=True)
            for note in getattr(hints[each.name], "__metadata__", ()):
                each.help = getattr(note, "help", each.help)
    for subcommand in getattr(command, "commands", {}).values():
        _describe_arguments(subcommand)


def _help() -> str:
    return "\n".join(
        [
            "Usage: fedwarden COMMAND [ARGS]...",
            "",
            "Keeps poisoned clients out of a federated model, and says why.",
            "",
            "Commands:",
            *(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items()),
            "",
            "`fedwarden COMMAND --help` describes a command; `--version` prints the version.",
        ]
    )


def _format_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    line: str | None = None,
) -> str:
    """One line. A warning about the user's files needs no place in our code."""
    origin = "" if category is DataWarning else f" ({category.__name__} at {filename}:{lineno})"
    return f"warning: {_one_line(str(message))}{origin}\n"


def _one_line(message: str) -> str:
    """Escape what a terminal would act on, since a message may quote a remote party."""
    message = " ".join(line.strip() for line in message.splitlines())
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in message)


if __name__ == "__main__":
    main()
