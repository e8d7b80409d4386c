"""The sites' figures on a terminal, for `status` and `export`."""

from fedwarden_cli.terminal import print_table, say
from fedwarden_operator.metrics import SiteTable


def print_sites(table: SiteTable) -> None:
    say()
    say(table.title)
    print_table(table.rows, table.header, right=range(1, len(table.header) - 1), indent=2)
