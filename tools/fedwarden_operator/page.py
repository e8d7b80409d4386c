"""The one HTML file that is both the report and the dashboard."""

import base64
import functools
import hashlib
import html
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from fedwarden.errors import InputError, needs_extra
from fedwarden.files import write_atomically
from fedwarden.stores.records import Entry
from fedwarden_operator.overview import Overview
from fedwarden_operator.view import view

_ASSETS = files("fedwarden_operator") / "assets"
_SCRIPTS = (
    *("dom", "model", "choices", "plot", "map", "curves"),
    *("screen", "metrics", "client", "live", "page"),
)


def empty_dashboard() -> str:
    """A live page that asks for all of its data, so it loads whatever else is down."""
    return _page("Dashboard", live=True, view=None, baseline=[], notes=[])


def write_report(
    path: str | os.PathLike[str],
    overview: Overview,
    *,
    classes: Sequence[str] | None = None,
    baseline: Sequence[float] = (),
    notes: Mapping[str, str] | None = None,
    earlier: Iterable[Entry] = (),
) -> None:
    """Write one HTML file that needs nothing else.

    Args:
        classes: Names for the per-class evidence, in the order of the model's outputs.
        baseline: The accuracy of each round of the same federation without the defence.
        notes: A few words to show beside some clients' ids.
        earlier: The history before the overview's, which says why a client was out already.
    """
    page = _page(
        overview.federation,
        live=False,
        view=view(overview, earlier, classes or ()),
        baseline=list(baseline),
        notes=list((notes or {}).items()),
    )
    save(Path(path), page)


def save(path: Path, page: str) -> None:
    try:
        write_atomically(path, page.encode(), parents=True)
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from error


@functools.cache
def plotting_library() -> str:
    """The source of Plotly.js."""
    with needs_extra("dashboard"):
        from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _page(title: str, *, live: bool, **data: object) -> str:
    library, own = plotting_library(), "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    # The browser itself then refuses any other script, and anything from the network.
    policy = (
        f"default-src 'none'; script-src {_source(library)} {_source(own)}; "
        "style-src 'unsafe-inline'; img-src data: blob:; base-uri 'none'; form-action 'none'"
    )
    given = json.dumps(data | {"live": live}, allow_nan=False, separators=(",", ":"))
    return Template(asset("page.html")).substitute(
        policy=policy + "; connect-src 'self'" * live,
        title=html.escape(title),
        style=asset("common.css") + asset("page.css"),
        # Without "<", no id or reason can end the element that holds the data.
        data=given.replace("<", "\\u003c"),
        library=library,
        script=own,
    )


def _source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
