"""`export --best` reads the sites' own figures of few rounds, however long the run was."""

import tracemalloc

import numpy as np

from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import SiteReport
from fedwarden_aggregator.checkpoint_store import MODELS
from fedwarden_aggregator.checkpoints import Model, load_model
from fedwarden_aggregator.site_evaluation import aggregate_reports
from fedwarden_aggregator.state import StateFolder
from support.commands import fedwarden


def write_run(folder, rounds, sites):
    """Its metric peaks in round 7, which has a checkpoint, as have the last two."""
    with StateFolder(folder, "default") as state:
        for number in range(1, rounds + 1):
            report = SiteReport(40, {"auc": 1 - abs(number - 7) / rounds})
            reports = {f"site-{site}": report for site in range(sites)}
            figures = aggregate_reports(reports, reports, 3)
            summary = Summary(number, str(number), sites, sites, None, figures, figures)
            state.journal.finish_round(summary, {}, rounds)
        for number in (0, 7, rounds - 1, rounds):
            state.checkpoints.save(MODELS, number, Model({"w": np.full(2, number, "f4")}))


def test_the_memory_of_export_best_does_not_grow_with_rounds_times_sites(tmp_path):
    write_run(tmp_path / "state", rounds=300, sites=100)
    command = ("export --best --no-scan", tmp_path / "m", "--state-dir", tmp_path / "state")
    (config := tmp_path / "f.toml").write_text('[aggregator]\nbest_metric = "auc"\n')
    assert fedwarden(*command, "--config", config).code == 0  # Imports are not measured.
    tracemalloc.start()
    try:
        assert fedwarden(*command, "--config", config).code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert load_model(tmp_path / "m").arrays["w"][0] == 7
    assert peak < 300 * 100 * 100  # A site's report alone takes several hundred bytes.
