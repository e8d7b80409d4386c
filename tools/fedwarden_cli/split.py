"""`fedwarden split`: one data set as the files of a trial federation."""

import io
import math
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from fedwarden.data import Dataset, as_model_input, load_dataset
from fedwarden.data.labels import renumbered
from fedwarden.errors import InputError
from fedwarden.files import expanded, write_atomically
from fedwarden.recipe import Recipe
from fedwarden_cli.options import App, BitDepth, Size
from fedwarden_cli.partitioning import (
    CLEAN_SAMPLES,
    MIN_CLEAN_PER_CLASS,
    SITES,
    TABLE_TEST_SHARE,
    TEST_SHARE,
    SplitOptions,
    existing_split_files,
)
from fedwarden_cli.table_options import ColumnRoles, say_positive_class
from fedwarden_cli.terminal import print_table
from fedwarden_lab import splits
from fedwarden_lab.splits import Indices

app = App()

_SAMPLE = Path(str(files("fedwarden_lab") / "demo/data/train.npz"))


@app.command()
def split(
    data: Annotated[
        list[Path] | None,
        Argument(
            help="A table, or one for each site; an .npz file; a folder with a subfolder for "
            "each class; or IDX files."
        ),
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Instead of DATA, use the demo's Fashion-MNIST images.")
    ] = False,
    out: Annotated[Path, Option(help="The folder to write.")] = Path("data"),
    sites: Annotated[int, Option(min=1, help="The number of sites. Ignored with --by.")] = SITES,
    clean_per_class: Annotated[
        int | None,
        Option(
            min=MIN_CLEAN_PER_CLASS,
            help="Samples of each class in the clean set.",
            show_default=f"{CLEAN_SAMPLES} in all, as far as the rarest class allows",
        ),
    ] = None,
    test_share: Annotated[
        float | None,
        Option(
            min=0,
            max=0.9,
            help="The share of each class in the test set. 0 makes no test set.",
            show_default=f"{TEST_SHARE}, or {TABLE_TEST_SHARE} of a table without a split column",
        ),
    ] = None,
    alpha: Annotated[
        float, Option(help="The Dirichlet concentration: the lower, the less IID the sites.")
    ] = 1.0,
    seed: Annotated[int, Option(min=0, help="The same seed and data give the same files.")] = 0,
    size: Size = None,
    force: Annotated[
        bool, Option("--force", help="Replace the files of an earlier split.")
    ] = False,
    *,
    roles: ColumnRoles,
    bit_depth: BitDepth = None,
) -> None:
    """Partition a data set into a clean set, a test set and one file for each simulated site."""
    if bool(data) == sample:
        raise InputError("Give the data set to split, or --sample to try the demo's images.")
    sources = [expanded(path) for path in data or [_SAMPLE]]
    table = roles.validate_for(sources)
    if table and (size or bit_depth):
        raise InputError("--size and --bit-depth are for images, and the data is a table.")
    if test_share is None:
        test_share = TABLE_TEST_SHARE if table else TEST_SHARE
    options = SplitOptions(sites, clean_per_class, test_share, alpha, seed)
    earlier = existing_split_files(out, sources, table=table)
    if earlier and not force:
        raise InputError(f"{earlier[0]} exists: choose another --out, or pass --force.")
    if table:
        from fedwarden_cli.table_split import plan_table_split

        table_split = plan_table_split(sources, roles, options)
        _clear(out, earlier)
        table_split.write(out)
        table_split.describe(out)
    else:
        dataset = load_dataset(sources[0], size=size, bit_depth=bit_depth).without_gaps()
        dataset = roles.ordered(dataset)
        as_model_input(dataset.x[:1])  # An ambiguous layout is refused now, not at every site.
        parts = _partition(dataset, options)
        _clear(out, earlier)
        _write(dataset, parts, out)
        say_positive_class(dataset.classes)


def _clear(out: Path, earlier: list[Path]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for path in earlier:
        path.unlink()


def _write(dataset: Dataset, parts: dict[str, Indices], out: Path) -> None:
    # Among the classes 1 to 4, a label 2 could be a name or a place. As text it is a name.
    y = np.array(dataset.classes)[dataset.y] if renumbered(dataset.classes) else dataset.y
    table = []
    for name, rows in parts.items():
        path, labels = out / f"{name}.npz", dataset.y[rows]
        content = io.BytesIO()
        np.savez_compressed(content, x=dataset.x[rows], y=y[rows], classes=dataset.classes)
        write_atomically(path, content.getvalue())
        counts = np.bincount(labels)
        commonest = f"{dataset.classes[counts.argmax()]} ({counts.max() / len(rows):.0%})"
        table.append((str(path), str(len(rows)), str(np.count_nonzero(counts)), commonest))
    print_table(table, ("File", "Samples", "Classes", "Commonest class"), right=(1, 2))


def _partition(dataset: Dataset, options: SplitOptions) -> dict[str, Indices]:
    sites, per_class = options.sites, options.clean_per_class
    rng = np.random.default_rng(options.seed)
    counts = np.bincount(dataset.y, minlength=len(dataset.classes))
    if per_class is None:
        wanted = max(10, math.ceil(CLEAN_SAMPLES / len(counts)))
        per_class = max(MIN_CLEAN_PER_CLASS, min(wanted, int(counts.min()) // 4))
    if counts.min() <= per_class:
        raise InputError(
            f"The class {dataset.classes[counts.argmin()]!r} has too few samples ({counts.min()}): "
            f"the clean set takes {per_class} of each class, and the sites need more."
        )
    clean, rest = splits.hold_out(dataset.y, per_class, rng)
    # Taking evenly spaced rows of a shuffle that is sorted by class keeps each class's share.
    order = rest[np.lexsort((rng.random(len(rest)), dataset.y[rest]))]
    tested = np.diff(np.floor(np.arange(len(order) + 1) * options.test_share)) > 0
    pool = np.sort(order[~tested])
    if len(pool) < sites * Recipe.min_images:
        raise InputError(
            f"{len(pool)} samples are left for {sites} sites, which need {Recipe.min_images} "
            "each: lower --sites, or add data."
        )
    shards = splits.dirichlet(
        dataset.y[pool], sites, options.alpha, rng, min_size=Recipe.min_images
    )
    parts = {"clean": clean, "test": np.sort(order[tested])}
    parts |= {f"site-{n:0{len(str(sites))}}": pool[shard] for n, shard in enumerate(shards, 1)}
    return {name: rows for name, rows in parts.items() if len(rows)}
