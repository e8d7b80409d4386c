"""The process in which all sites of a rehearsal run, as threads that share one copy of torch.

It reads one line of JSON with the aggregator's address and the sites, and ends when its input
closes. If a site fails, it writes the cause to the file that its argument names, and exits with 1.
"""

import json
import logging
import os
import queue
import sys
import threading
from pathlib import Path
from typing import NoReturn

import fedwarden_worker.builtin  # noqa: F401, since threads that import at once can deadlock.
from fedwarden.config.settings import load_settings
from fedwarden.errors import FedwardenError
from fedwarden_cli.logs import configure_logging
from fedwarden_cli.worker import run_site
from fedwarden_serving.processes import stop_with_stdin
from fedwarden_worker.settings import WorkerSettings

_log = logging.getLogger("fedwarden.worker")


def main(config: Path, failure_file: Path) -> NoReturn:
    if not (line := sys.stdin.readline()):
        _exit(0)
    stop_with_stdin()
    order = json.loads(line)
    configure_logging(config)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_name_site)
    # A site seeds torch's generator, which is global, before each use. So they take turns.
    turn = threading.RLock()
    failures: queue.SimpleQueue[str] = queue.SimpleQueue()

    def run(name: str, data: str) -> None:
        try:
            flags = {"aggregator": order["aggregator"], "client_id": name, "data": data}
            settings = load_settings(WorkerSettings, "worker", config, **flags)
            # Each site has a ledger of its own, and none is that of a real site.
            privacy = settings.privacy and settings.privacy.model_copy(update={"ledger_dir": None})
            run_site(settings.model_copy(update={"out": None, "privacy": privacy}), turn)
        except (FedwardenError, OSError) as error:
            failures.put(f"The site {name!r} failed: {error}")
        except BaseException as error:  # The user's code may raise anything, or call sys.exit.
            _log.exception("It failed.")
            failures.put(f"The site {name!r} failed with {type(error).__name__}: {error}")
        else:
            failures.put("")

    for name, data in order["sites"].items():
        threading.Thread(target=run, args=(name, data), name=name, daemon=True).start()
    for _ in order["sites"]:
        if failure := failures.get():
            failure_file.write_text(failure, encoding="utf-8", errors="backslashreplace")
            _exit(1)
    _exit(0)


def _name_site(record: logging.LogRecord) -> bool:
    record.msg, record.args = f"{record.threadName}: {record.getMessage()}", ()
    return True


def _exit(status: int) -> NoReturn:
    """Python's own exit would tear torch down under the threads that still train."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
