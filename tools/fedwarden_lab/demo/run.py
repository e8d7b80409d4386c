"""The whole demo: the same sites train twice, and the two results are set side by side."""

import json
import logging
import shlex
import shutil
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import torch
from rich.console import Console

from fedwarden.policies import DEFAULT_POLICY
from fedwarden.stores import SqliteStore
from fedwarden.wire.progress import Status
from fedwarden_aggregator.state import TRAINED_MODEL
from fedwarden_lab.demo import display, outcome
from fedwarden_lab.demo.services import DEFENDED, STORE, UNDEFENDED, Services
from fedwarden_lab.demo.settings import DemoSettings
from fedwarden_lab.demo.sites import DemoFederation, SiteKind
from fedwarden_operator import Overview, write_report

SUMMARY_VERSION = 1


def run_demo(settings: DemoSettings, out: Path) -> None:
    """Write the summary, the report, the defended model and the logs into `out`."""
    console = Console(highlight=False, markup=False, emoji=False)
    torch.set_num_threads(1)
    demo = DemoFederation(settings)
    console.print(
        f"{settings.sites} sites hold unlike shares of Fashion-MNIST. {settings.faulty} have "
        f"blurred or noisy images, and {len(demo.federation.attackers)} attack "
        f"({settings.attack}). The defence ({DEFAULT_POLICY}) is not told which.\n"
        "Starting the services on loopback.\n"
    )
    logs = out / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(filename=logs / "workers.log", format="%(asctime)s %(message)s")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedwarden-demo-")))
        with ExitStack() as running:
            services = Services(demo, scratch, logs, running)
            with display.progress(console, "With the defence", settings.rounds) as watch:
                defended = services.run(DEFENDED, watch)
            with display.progress(console, "Without it", settings.rounds) as watch:
                undefended = services.run(UNDEFENDED, watch)
        shutil.copyfile(services.state_dir(DEFENDED) / TRAINED_MODEL, out / TRAINED_MODEL)
        shutil.copyfile(scratch / STORE, out / STORE)
    curves = {"defended": _accuracies(defended), "undefended": _accuracies(undefended)}
    with closing(SqliteStore(out / STORE)) as store:
        sites = outcome.site_outcomes(demo.sites, store, DEFENDED)
        overview = Overview.read(store, DEFENDED, progress=defended)
    write_report(
        out / "report.html",
        overview,
        classes=demo.classes,
        baseline=curves["undefended"],
        notes={site.name: site.kind for site in demo.sites if site.kind is not SiteKind.HONEST},
    )
    summary = {
        "version": SUMMARY_VERSION,
        "defended_accuracy": curves["defended"][-1],
        "undefended_accuracy": curves["undefended"][-1],
        "policy": DEFAULT_POLICY,
        "attack": settings.attack,
        "rounds": settings.rounds,
        "seed": settings.seed,
        **outcome.totals(sites),
        "accuracy_by_round": curves,
        "sites": [asdict(site) for site in sites],
    }
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    display.result(console, sites, summary)
    example = shlex.join([demo.sites[-1].name, "--store", str(out / STORE)])
    console.print(
        f"The report is {out / 'report.html'}, beside summary.json and the trained model.\n"
        f"For one site's history: fedwarden explain {example}",
        soft_wrap=True,
    )


def _accuracies(status: Status) -> list[float]:
    return [each.evaluation.accuracy for each in status.history if each.evaluation]
