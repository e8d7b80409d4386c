"""An experiment's output: NAME.json, NAME.md and the plots."""

import textwrap
from collections.abc import Sequence
from urllib.parse import quote

from fedwarden_lab import scorecard
from fedwarden_lab.experiment import Experiment
from fedwarden_lab.plots import draw
from fedwarden_lab.results import FORMAT_VERSION, Results, as_json, write_whole
from fedwarden_lab.tables import arrange, collect, escape, tables


def write_report(
    experiment: Experiment, results: Results, baseline: Sequence[scorecard.Row] = ()
) -> str:
    """Report on the finished runs. Returns the scorecard, or the first metric's tables."""
    runs, name = collect(experiment, results), experiment.name
    finished = [run for run in runs if run.figures is not None]
    listed = [
        {
            "labels": dict(run.point.place),
            "settings": run.point.spec.model_dump(mode="json"),
            "figures": run.figures,
        }
        for run in finished
    ]
    document = {"format_version": FORMAT_VERSION, "title": experiment.title, "runs": listed}
    write_whole(results.folder / f"{name}.json", as_json(document))
    if experiment.baseline:
        table = scorecard.table(scorecard.rows_of(experiment, results), baseline)
        block = f"# {escape(experiment.title)}\n\n{textwrap.indent(table, '    ')}\n"
        write_whole(results.folder / f"{name}.md", block.encode())
        return table

    seeds = ", ".join(dict.fromkeys(str(run.point.spec.seed) for run in runs))
    note = f"Mean ± standard deviation over seeds {seeds}."
    if len(finished) < len(runs):
        note += " Some runs have not finished: a cell that lacks some says how many it has."
    page = [f"# {escape(experiment.title)}", note]
    summary = page.copy()
    first = experiment.metrics if experiment.columns == "metric" else experiment.metrics[:1]
    for number, sheet in enumerate(arrange(experiment, runs), 1):
        heading = [f"## {escape(sheet.title)}"] if sheet.title else []
        summary += [*heading, *tables(experiment, sheet, first)]
        page += [*heading, *tables(experiment, sheet, experiment.metrics)]
        for ending, image in draw(experiment, sheet).items():
            file = f"{name}-{number}-{ending}.png"
            write_whole(results.folder / file, image)
            page.append(f"![{ending}]({quote(file)})")
    write_whole(results.folder / f"{name}.md", "\n\n".join(page).encode() + b"\n")
    return "\n\n".join(summary)
