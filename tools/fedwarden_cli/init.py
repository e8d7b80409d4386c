"""`fedwarden init`: a small project that runs as it is written."""

import json
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from fedwarden.data import as_model_input, load_dataset
from fedwarden.data.images import looks_like_images
from fedwarden.errors import InputError
from fedwarden.files import expanded, write_atomically
from fedwarden.policies import DEFAULT_POLICY
from fedwarden_cli.options import DEFAULT_CONFIG, App, BitDepth, Size
from fedwarden_cli.partitioning import SITES, SplitOptions, existing_split_files
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import say

if TYPE_CHECKING:
    from fedwarden_cli.table_split import TableSplit

app = App()

_NAMES = (str(DEFAULT_CONFIG), "model.py", "README.md")
_SERVE = "fedwarden serve all 2> services.log &"
_TASKS = {
    "classes": ("auc", "A score for each class."),
    "numbers": ("r2", "Each label, scaled as the schema says."),
    "flags": ("auc", "The log odds of each label."),
    "survival": ("concordance", "The log hazard."),
}
"""For each kind of label, the metric that picks the best model, and what the outputs mean."""


class _ProjectPlan(NamedTuple):
    """The template of each of `_NAMES`, the values to fill in, and the commands to run next."""

    templates: tuple[str, str, str]
    values: dict[str, object]
    commands: list[str]
    table_split: "TableSplit | None" = None


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    data: Annotated[
        list[Path] | None,
        typer.Option(
            help="Your data set, from which the model's shape and the settings are derived. A "
            "table is also split into DIR/data. Repeat it to give one table for each site.",
            show_default="the demo's Fashion-MNIST images",
        ),
    ] = None,
    size: Size = None,
    *,
    roles: ColumnRoles,
    bit_depth: BitDepth = None,
) -> None:
    """Create a project: settings, a model to edit and the commands to run. No file is replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: name a folder for the project.")
    if taken := [name for name in _NAMES[:2] if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists already: choose another folder.")
    sources = [expanded(path) for path in data or ()]
    if absent := [path for path in sources if not path.exists()]:
        raise InputError(
            f"{absent[0]} does not exist: --data takes a table, an .npz file or a folder."
        )
    if size and not (sources and sources[0].is_dir()):
        raise InputError("--size resizes the images of a folder: name one with --data.")
    if roles.validate_for(sources):
        plan = _for_tables(sources, roles, folder / "data")
    else:
        plan = _for_arrays(sources[0] if sources else None, size, bit_depth, roles)
    values = plan.values | {"policy": DEFAULT_POLICY, "commands": "\n".join(plan.commands)}
    written = []
    for name, source in zip(_NAMES, plan.templates, strict=True):
        if not (folder / name).exists():
            text = (files("fedwarden_cli") / f"templates/{source}.in").read_text(encoding="utf-8")
            write_atomically(
                folder / name, Template(text).substitute(values).encode(), parents=True
            )
            written.append(name)
    if plan.table_split:
        plan.table_split.describe(folder / "data")
    say(f"Wrote {', '.join(written)} in {folder.resolve()}. Next:")
    enter = [f"cd {shlex.quote(str(folder))}"] * (folder != Path())
    print("", *enter, *plan.commands, sep="\n    ")


def _for_tables(sources: list[Path], roles: ColumnRoles, out: Path) -> _ProjectPlan:
    """Split the tables into `out`, and fit the project to them."""
    from fedwarden_cli.table_split import plan_table_split

    if earlier := existing_split_files(out, sources, table=True):
        raise InputError(f"{earlier[0]} exists already: choose another folder.")
    table_split = plan_table_split(sources, roles, options := SplitOptions())
    out.mkdir(parents=True, exist_ok=True)
    table_split.write(out)
    schema, sites, tested = table_split.schema, list(table_split.sites), table_split.tested.any()
    metric, meaning = _TASKS[schema.kind]
    values = {
        "inputs": len(schema.features),
        "outputs": schema.outputs,
        "meaning": meaning,
        "loss": schema.loss,
        "metric": metric,
        "sites": len(sites),
        "quorum": len(sites) - len(sites) // 3,
        "data": _toml(f"data/site-{sites[0]}.csv"),
        "test_share": options.test_share,
        "if_tested": "# " * (not tested),
    }
    worker = "fedwarden worker --client-id $s --data data/site-$s.csv 2> site-$s.log"
    commands = [
        "fedwarden check data/site-*.csv",
        _SERVE,
        f"(for s in {' '.join(sites)}; do OMP_NUM_THREADS=1 {worker} & done; wait)",
        "fedwarden status",
        "fedwarden export best.safetensors --best"
        if tested
        else "fedwarden export last.safetensors",
    ]
    return _ProjectPlan(("table.toml", "table.py", "table.md"), values, commands, table_split)


def _for_arrays(
    data: Path | None, size: tuple[int, int] | None, bit_depth: int | None, roles: ColumnRoles
) -> _ProjectPlan:
    images, inputs, outputs, classes = True, 1, 10, None
    if data is None and roles.positive is not None:
        raise InputError("--positive names a class of your own data: give --data.")
    if data is not None:
        dataset = load_dataset(data, size=size, bit_depth=bit_depth).without_gaps()
        dataset = roles.ordered(dataset)
        if dataset.x.dtype.names:
            raise InputError(
                f"{data} has named inputs: run init without --data, and edit model.py."
            )
        images, sample = looks_like_images(dataset.x), as_model_input(dataset.x[:1])[0]
        inputs, classes = len(sample) if images else sample.size, dataset.classes
        outputs = len(classes)
        say_positive_class(classes)
    channels = inputs if data and images and inputs in (1, 3) else None
    values = {
        "inputs": inputs,
        "outputs": outputs,
        "sites": SITES,
        "classes": _toml(classes or ("cat", "dog")),
        "size": _toml(size or (64, 64)),
        "channels": channels or 3,
        "bit_depth": bit_depth or 12,
        "if_depth": "# " * (not bit_depth),
        "if_images": "# " * (not images),
        "if_classes": "# " * (not classes),
        "if_size": "# " * (not size),
        "if_channels": "# " * (not channels),
    }
    source = shlex.quote(str(data.resolve())) if data else "--sample"
    source += f" --bit-depth {bit_depth}" * bool(bit_depth)
    source += f" --positive {shlex.quote(roles.positive)}" if roles.positive else ""
    numbers = " ".join(str(number + 1) for number in range(SITES))
    worker = "fedwarden worker --client-id site-$n --data data/site-$n.npz"
    commands = [
        f"fedwarden split {source}" + (f" --size {size[0]} {size[1]}" if size else ""),
        *["fedwarden waffle train data/clean.npz"] * images,
        "fedwarden check data/site-*.npz",
        _SERVE,
        f"(for n in {numbers}; do OMP_NUM_THREADS=1 {worker} 2> site-$n.log & done; wait)",
        "fedwarden status",
        "fedwarden report",
    ]
    model = "images.py" if images else "features.py"
    return _ProjectPlan(("fedwarden.toml", model, "README.md"), values, commands)


def _toml(value: object) -> str:
    # TOML reads JSON's values, but for a raw DEL and the surrogate pairs of ASCII-only JSON.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
