import runpy

from support.installed import CHECKOUT


def test_the_command_reference_matches_the_commands():
    script = runpy.run_path(str(CHECKOUT / "scripts/make_cli_reference.py"))
    page = (CHECKOUT / "docs/reference/cli.md").read_text(encoding="utf-8")
    assert page == script["reference"](), "Run `python scripts/make_cli_reference.py`."
