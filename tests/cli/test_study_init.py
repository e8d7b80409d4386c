"""`fedwarden init` for a study or a rehearsal: its columns, its refusals and its clean set."""

import tomllib
from pathlib import Path

import pytest

from fedwarden.data import load_dataset, read_schema
from support.commands import fedwarden
from support.patients import COLUMNS, INVERTED, ROWS, rows_of, save

CONFIG = Path("fedwarden.toml")


@pytest.fixture(autouse=True)
def _columns(_empty_folder):
    Path("columns.csv").write_text(",".join(COLUMNS) + "\n")


@pytest.mark.parametrize(
    "content", ["age\nsex\nill\n", "column\r\nage\r\nsex\r\nill", "\ufeffage;sex;split;ILL\r\n"]
)
def test_columns_are_a_header_or_one_name_on_each_line(content):
    Path("columns.csv").write_text(content, "utf-8", newline="")
    flags = "--label ill --missing age=-999 --address study.example.org:7000"
    assert fedwarden(f"init . --columns columns.csv {flags}").code == 0
    aggregator = tomllib.loads(CONFIG.read_text())["aggregator"]
    assert (aggregator["listen"], "tls" in aggregator) == ("0.0.0.0:7000", True)
    assert aggregator["study"]["inputs"] == ["age", "sex"]
    assert aggregator["study"]["missing"] == {"age": ["-999"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--columns columns.csv", "Name the column to predict with --label: 'age'"),
        ("--columns columns.csv --label readmited", "Is it 'readmitted'?"),
        ("--columns nope.csv --label readmitted", "nope.csv cannot be read"),
        ("--columns own.csv --label readmitted", "It holds rows"),
        ("--columns columns.csv --data own.csv --label readmitted", "leave out --data"),
        ("--columns columns.csv --label readmitted --trusted a", "no site's rows reach the server"),
        ("--columns columns.csv --label readmitted --address nowhere", "nowhere"),
        ("--data own.csv --label readmitted --by sex --address a:1", "--address is for a study"),
        ("--data own.csv --label readmitted --by sex --sites 2", "--sites deals"),
        (
            "--data own.csv --label readmitted --by sex --trusted x",
            "the sites are 'female', 'male'",
        ),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(options, message):
    save("own.csv", rows_of("central"))
    assert message in fedwarden(f"init p {options}").refusal
    assert not Path("p").exists()


def clean_set_sources(rows):
    schema = read_schema("data/schema.json")
    whole, clean = (load_dataset(path, schema=schema) for path in ("all.csv", "data/clean.csv"))
    site_of = {x.tobytes(): row["hospital"] for x, row in zip(whole.x, rows, strict=True)}
    return {site_of[x.tobytes()] for x in clean.x}


def test_in_a_rehearsal_a_site_that_disagrees_never_feeds_the_clean_set():
    flip = INVERTED["readmitted"]
    rows = [
        r | {"readmitted": flip(r["readmitted"])} if r["hospital"] == "central" else r for r in ROWS
    ]
    save("all.csv", rows)
    command = "init . --data all.csv --label readmitted --by hospital"
    assert (
        "'central' cannot feed the clean set" in fedwarden(f"{command} --trusted central").refusal
    )
    printed = fedwarden(command).out
    assert "This is a rehearsal" in printed
    assert "'central' disagrees with 3 of the 3 other sites" in printed
    assert clean_set_sources(rows) == {"harbour", "hillside", "lakeview"}
    fedwarden("split all.csv --label readmitted --by hospital --trusted harbour --force")
    assert clean_set_sources(rows) == {"harbour"}


def test_a_rehearsal_of_two_sites_that_disagree_has_no_clean_set():
    save("a.csv", rows_of("central", **INVERTED))
    save("b.csv", rows_of("harbour"))
    assert "no clean set" in fedwarden("init . --data a.csv --data b.csv --label readmitted").out
    assert "hardened, without a clean set" in fedwarden("check").out


def test_a_rare_category_stays_out_of_a_rehearsals_schema_and_files():
    save("all.csv", [ROWS[0] | {"admission": "airlifted"}, *ROWS[1:]])
    assert (
        fedwarden("init . --data all.csv --label readmitted --ignore hospital --sites 3").code == 0
    )
    assert len(written := list(Path("data").iterdir())) == 6
    assert not any("airlifted" in path.read_text() for path in written)
    refusal = fedwarden("init p --data all.csv --label admission --by hospital").refusal
    assert "The class 'airlifted' has too few rows (1): it needs 10" in refusal
