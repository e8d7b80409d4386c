"""`fedwarden rollback`: return a stopped aggregator to an earlier round."""

from pathlib import Path
from typing import Annotated

import typer

from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_aggregator.state import ROLLED_BACK, StateFolder, checkpoint_path
from fedwarden_cli.options import Config

app = typer.Typer()


@app.command()
def rollback(
    number: Annotated[
        int, typer.Argument(metavar="ROUND", min=0, help="The last round to keep; 0 starts over.")
    ],
    config: Config = None,
    state_dir: Annotated[Path | None, typer.Option(help="The aggregator's state folder.")] = None,
) -> None:
    """Resume training from ROUND's model. Stop the aggregator first. Reputations are kept."""
    settings = load_settings(AggregatorSettings, "aggregator", config, state_dir=state_dir)
    if not checkpoint_path(settings.state_dir, 0).parent.is_dir():
        raise InputError(f"{settings.state_dir} is not an aggregator's state folder.")
    bucket = settings.bucket(settings.federation)
    with StateFolder(settings.state_dir, settings.federation, repair=True, bucket=bucket) as state:
        before = state.roll_back(number)
        moved = "Rolled back" if before >= number else "Moved forward"
        print(f"{moved} from round {before} to round {number}. Reputations are unchanged.")
        if before > number:
            aside = state.storage.where(ROLLED_BACK)
            print(f"The later checkpoints are in the last numbered folder of {aside}.")
