"""The options that several commands share, and the app whose commands take them in groups."""

from collections.abc import Callable
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

DEFAULT_CONFIG = Path("fedwarden.toml")


def _or_default(file: Path | None) -> Path | None:
    return file or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


Config = Annotated[
    Path | None,
    Option(
        "--config",
        "-c",
        envvar="FEDWARDEN_CONFIG",
        callback=_or_default,
        help="The TOML settings file.",
        show_default=f"{DEFAULT_CONFIG}, if it exists",
    ),
]
Insecure = Annotated[
    bool, Option("--insecure", help="Allow listening and connecting beyond loopback without TLS.")
]
Size = Annotated[tuple[int, int] | None, Option(metavar="HEIGHT WIDTH", help="Resize the images.")]
BitDepth = Annotated[
    int | None,
    Option(min=1, max=16, help="How many bits of 16-bit images are in use, such as 12."),
]


class App(Typer):
    """A Typer app in which a command's parameter may be a dataclass, whose fields are options."""

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(name, **settings)
        return lambda function: register(_ungrouped(function))


def _ungrouped(function: Callable[..., None]) -> Any:
    """The function as Typer must see it: with each dataclass replaced by its fields."""
    declared = signature(function).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in declared if is_dataclass(each.annotation)
    }
    fields = {name: signature(group).parameters for name, group in groups.items()}

    def command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        function(**values)

    flat: list[Parameter] = []
    for each in declared:
        flat += fields[each.name].values() if each.name in groups else [each]
    flat = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in flat]
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {each.name: each.annotation for each in flat}
    command.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    return command
