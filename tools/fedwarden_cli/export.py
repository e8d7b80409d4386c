"""`fedwarden export`: the user's model as the file from which an aggregator starts."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedwarden.errors import InputError
from fedwarden.factories import build_model
from fedwarden.settings import load_settings
from fedwarden.tensors import as_arrays
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import checkpoint_path
from fedwarden_cli.options import Config
from fedwarden_detector.settings import DetectorSettings, FederationSettings

app = typer.Typer()


@app.command()
def export(
    out: Annotated[Path, typer.Argument(help="The safetensors file to write.")],
    config: Config = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="The function that builds the model. By default, the detector's.",
        ),
    ] = None,
    base_weights: Annotated[
        Path | None,
        typer.Option(help="Load these first, and leave the frozen parameters out of the file."),
    ] = None,
) -> None:
    """Write the initial model, for the aggregator's initial_model."""
    if model is None:
        federation = load_settings(AggregatorSettings, "aggregator", config).federation
        configured = _configured(federation, config)
        model, base_weights = configured.model, base_weights or configured.base_weights
    if model is None:
        raise InputError("Name the model with --model, or under [detector.federations.NAME].")
    module = build_model(model, base_weights, extra="worker")
    parameters = dict(module.named_parameters(remove_duplicate=False))
    frozen = {name for name, each in parameters.items() if base_weights and not each.requires_grad}
    arrays = as_arrays({k: v for k, v in module.state_dict().items() if k not in frozen})
    if not arrays:
        raise InputError(f"The model of {model} has no tensors to train.")
    save_model(out, Model(arrays, tuple(name for name in arrays if name not in parameters)))
    size = sum(array.nbytes for array in arrays.values())
    print(f"Wrote {len(arrays)} tensors, {size / 1e6:.1f} MB, to {out}.")


def ensure_initial_model(settings: AggregatorSettings, config: Path | None) -> None:
    """Start a new state folder from the configured factory, unless an initial model is named.

    A child process runs the factory, so that the aggregator's own never loads torch.
    """
    first = checkpoint_path(settings.state_dir, 0)
    if settings.initial_model or any(first.parent.glob("*.safetensors")):
        return
    configured = _configured(settings.federation, config)
    if configured.model is None:
        return
    first.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "fedwarden_cli", "export", f"--model={configured.model}"]
    if configured.base_weights:
        command.append(f"--base-weights={configured.base_weights}")
    child = subprocess.run(
        [*command, "--", str(first)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        raise InputError(f"With no aggregator.initial_model, exporting the model failed: {cause}")


def _configured(federation: str, config: Path | None) -> FederationSettings:
    federations = load_settings(DetectorSettings, "detector", config).federations
    return federations.get(federation) or FederationSettings()
