"""`fedwarden init`: a small project that runs as it is written."""

import json
import shlex
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated, NamedTuple

import typer

from fedwarden.config.addresses import split_address
from fedwarden.data import as_model_input, load_dataset
from fedwarden.data.images import looks_like_images
from fedwarden.errors import InputError, needs_extra
from fedwarden.files import expanded, write_atomically
from fedwarden.policies import DEFAULT_POLICY
from fedwarden_cli.options import DEFAULT_CONFIG, App, BitDepth, Size
from fedwarden_cli.partitioning import SITES, SplitOptions, existing_split_files
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import say

app = App()

_NAMES = (str(DEFAULT_CONFIG), "model.py", "README.md")
_ADDRESS = "localhost:50050"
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
    describe: Callable[[], None] = lambda: None


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    data: Annotated[
        list[Path] | None,
        typer.Option(
            help="Your data set, from which the model's shape and the settings are derived. A "
            "table is your own, and starts a study. With --by or --sites, or repeated with one "
            "table for each site, it is split into DIR/data for a rehearsal.",
            show_default="the demo's Fashion-MNIST images",
        ),
    ] = None,
    size: Size = None,
    columns: Annotated[
        Path | None,
        typer.Option(
            help="Start a study from a list of the sites' columns: a header alone, or one name on "
            "each line."
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where a study's sites reach you.", show_default=_ADDRESS
        ),
    ] = None,
    sites: Annotated[
        int | None,
        typer.Option(min=1, help="Rehearse with this many sites, dealt by chance from one table."),
    ] = None,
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
    if columns and (sources or roles.by or sites):
        raise InputError(
            "--columns starts a study from no rows: leave out --data, --by and --sites."
        )
    table = bool(columns) or roles.validate_for(sources)
    pooled = bool(roles.by or len(sources) > 1)
    if sites and (pooled or not table):
        raise InputError("--sites deals the rows of one table by chance: give one, and no --by.")
    if table and not (pooled or sites):
        own = expanded(columns) if columns else sources[0]
        plan = _for_study(own, roles, folder, address or _ADDRESS, own_rows=not columns)
    elif address:
        raise InputError("--address is for a study: give --columns, or your own table and no --by.")
    elif table:
        plan = _for_rehearsal(sources, roles, folder / "data", sites or SITES)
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
    plan.describe()
    say(f"Wrote {', '.join(written)} in {folder.resolve()}. Next:")
    enter = [f"cd {shlex.quote(str(folder))}"] * (folder != Path())
    print("", *enter, *plan.commands, sep="\n    ")


def _for_study(
    source: Path, roles: ColumnRoles, folder: Path, address: str, *, own_rows: bool
) -> _ProjectPlan:
    """Make the study's certificates, and its clean set if the coordinator has rows."""
    with needs_extra("aggregator"):
        from fedwarden_cli.invite import create_authority, listen_address
    from fedwarden_cli.study_project import plan_study

    if roles.trusted:
        raise InputError(
            "--trusted is for a rehearsal, since in a study no site's rows reach the server. For a "
            "clean set, give rows of your own as --data."
        )
    listen, study = listen_address(address), plan_study(source, roles, own_rows=own_rows)
    clean = folder / "data/clean.csv"
    for path in (folder / "certs", *[clean] * own_rows):
        if path.exists():
            raise InputError(f"{path} exists already: choose another folder.")
    keys = (f"{key} = {_toml(value)}" for key, value in study.settings().items())
    values: dict[str, object] = {
        "listen": _toml(listen),
        "local": _toml(listen if listen == address else f"localhost:{split_address(address)[1]}"),
        "study": "\n".join(keys),
        "if_clean": "# " * (not study.clean),
        "tls": create_authority(folder, address).rstrip(),
    }
    if study.clean:
        write_atomically(clean, study.clean, parents=True)

    def describe() -> None:
        study.describe()
        advice = " Only this machine can: --address names another." * (listen == address)
        say(f"Sites connect to {address}, with TLS.{advice}")

    commands = ["fedwarden invite SITE...", "fedwarden serve all"]
    return _ProjectPlan(("study.toml", "study.py", "study.md"), values, commands, describe)


def _for_rehearsal(sources: list[Path], roles: ColumnRoles, out: Path, dealt: int) -> _ProjectPlan:
    """Split the tables into `out`, and fit the project to them."""
    from fedwarden_cli.table_split import plan_table_split

    if earlier := existing_split_files(out, sources, table=True):
        raise InputError(f"{earlier[0]} exists already: choose another folder.")
    table_split = plan_table_split(sources, roles, options := SplitOptions(dealt))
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
        "if_clean": "# " * (not table_split.clean.any()),
        "if_tested": "# " * (not tested),
    }
    commands = [
        "fedwarden check data/site-*.csv",
        "fedwarden rehearse",
        "fedwarden export best.safetensors --best"
        if tested
        else "fedwarden export last.safetensors",
    ]

    def describe() -> None:
        table_split.describe(out)
        say(
            "This is a rehearsal: every site's rows are on this machine, and some are copied to "
            "the server's clean set and test set. For a real study, start from --columns."
        )

    return _ProjectPlan(("table.toml", "table.py", "table.md"), values, commands, describe)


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
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    # TOML reads JSON's values, but for a raw DEL and the surrogate pairs of ASCII-only JSON.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
