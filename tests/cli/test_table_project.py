"""init, split and check, on tables."""

import csv
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scripts import make_patients

from fedwarden.data import hold_out, load_dataset, positive_class, read_schema
from support.commands import fedwarden

with make_patients.PATH.open(newline="") as _file:
    ROWS = list(csv.DictReader(_file))
HOSPITALS = list(make_patients.HOSPITALS)
SWAPPED = {"emergency": "transfer", "transfer": "emergency"}
STUDY = "--label readmitted --by hospital"


def save(name, rows, **dialect):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def changed(site, **columns):
    """The table with some of one hospital's columns passed through a function each."""
    return [
        row
        | {name: change(row[name]) for name, change in columns.items() if row["hospital"] == site}
        for row in ROWS
    ]


def site_files(folder="data"):
    return sorted(map(str, Path(folder).glob("site-*.csv")))


def remarks(*paths):
    found = fedwarden("check --json", *(paths or site_files())).json["findings"]
    return [f"{each['level']}: {each['message']}" for each in found if each["level"] != "ok"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture(autouse=True)
def _table(_empty_folder):
    shutil.copy(make_patients.PATH, "all.csv")


def test_every_row_goes_to_its_own_site_or_to_the_clean_set_once():
    assert fedwarden(f"split all.csv {STUDY}").code == 0
    schema = read_schema("data/schema.json")
    clean, test = (load_dataset(f"data/{name}.csv", schema=schema) for name in ("clean", "test"))

    def rows(*parts):
        return [(*x, y) for part in parts for x, y in zip(part.x.tolist(), part.y, strict=True)]

    whole = rows(load_dataset("all.csv", schema=schema))
    sites = [hold_out(load_dataset(path, schema=schema)) for path in site_files()]
    assert sorted(rows(clean, *(part for site in sites for part in site))) == sorted(whole)
    assert sorted(rows(test)) == sorted(rows(*(held for _, held in sites)))
    assert [len(held) for _, held in sites] == [120, 80, 60, 40]
    for hospital, site in zip(HOSPITALS, sites, strict=True):
        own = {each for each, row in zip(whole, ROWS, strict=True) if row["hospital"] == hospital}
        assert set(rows(*site)) <= own


def test_a_spreadsheets_file_gives_the_same_files():
    commas = [{name: cell.replace(".", ",") or "NA" for name, cell in row.items()} for row in ROWS]
    save("saved.csv", commas, delimiter=";")
    Path("saved.csv").write_bytes(b"\xef\xbb\xbfOur study\r\n\r\n" + Path("saved.csv").read_bytes())
    fedwarden(f"split all.csv {STUDY}")
    fedwarden(f"split saved.csv {STUDY} --out other")
    assert contents("other") == contents("data")


def test_site_files_give_the_schema_of_their_pooled_table():
    for at, hospital in enumerate(HOSPITALS):
        own = [row for row in ROWS if row["hospital"] == hospital]
        save(f"{hospital}.csv", [dict(list(row.items())[:: -1 if at else 1]) for row in own])
    tables = " ".join(f"--data {hospital}.csv" for hospital in HOSPITALS)
    assert fedwarden(f"init . {tables} --label readmitted --ignore hospital").code == 0
    fedwarden(f"split all.csv {STUDY} --out pooled")
    assert contents("data") == contents("pooled")
    assert remarks(*(f"{hospital}.csv" for hospital in HOSPITALS)) == []


def test_a_table_without_a_site_column_is_dealt_by_chance():
    assert fedwarden("split all.csv --label systolic --sites 3 --test-share 0").code == 0
    assert sorted(contents("data")) == [
        *("clean.csv", "schema.json", "site-1.csv", "site-2.csv", "site-3.csv")
    ]


def test_the_tables_own_split_column_is_kept():
    save("all.csv", [row | {"Split": "test" if row["age"] == "70" else "train"} for row in ROWS])
    fedwarden(f"split all.csv {STUDY}")
    with Path("data/test.csv").open() as file:
        ages = [row["age"] for row in csv.DictReader(file)]
    assert ages == [row["age"] for row in ROWS if row["age"] == "70"]


def test_names_stay_text_in_paths_and_cells():
    names = ["Hôpital Nord", "a:b/../c", "a b c", "=1+1", "NA", "01", "1", "$(x)"]
    save(
        "all.csv",
        [row | {"hospital": names[n % 8], "sex": names[n % 4]} for n, row in enumerate(ROWS)],
    )
    printed = fedwarden(f"init . --data all.csv {STUDY}").out
    assert all(f"\n{name}  " in printed for name in names)
    ids = ["x", "01", "1", "1-1", "Hôpital-Nord", "NA", "a-b-c", "a-b-c-2"]
    assert all(f"data/site-{each}.csv" in printed for each in ids)
    assert site_files() == sorted(f"data/site-{each}.csv" for each in ids)
    assert ",'=1+1," in Path("data/clean.csv").read_text("utf-8")
    data = load_dataset("data/site-1-1.csv", schema="data/schema.json")
    assert data.x[:, data.schema.features.index("sex==1+1")].all()


@pytest.mark.parametrize(
    ("options", "loss", "metric", "outputs"),
    [
        ("--label readmitted --categorical earlier_stays", "cross-entropy", "auc", 2),
        ("--label admission", "cross-entropy", "auc", 3),
        ("--label creatinine", "mse", "r2", 1),
        ("--label earlier_stays --loss mse", "mse", "r2", 1),
        ("--label days --label event --ignore readmitted", "cox", "concordance", 1),
        ("--label old --label event", "bce", "auc", 2),
    ],
)
def test_init_fits_the_project_to_the_task(options, loss, metric, outputs):
    flags = [{"event": int(r["readmitted"] == "yes"), "old": int(r["age"]) > 70} for r in ROWS]
    save("all.csv", [row | more for row, more in zip(ROWS, flags, strict=True)])
    assert fedwarden(f"init . --data all.csv --by hospital {options}").code == 0
    settings = tomllib.loads(Path("fedwarden.toml").read_text())
    assert settings["detector"]["federations"]["default"]["loss"] == loss
    assert settings["aggregator"]["best_metric"] == metric
    assert f"OUTPUTS = {outputs} " in Path("model.py").read_text()
    assert remarks() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by hospital", "Name the column to predict with --label: 'hospital', 'age'"),
        ("--label readmitted --by hospitl", "no column 'hospitl'. Is it 'hospital'?"),
        ("--label readmitted --by readmitted", "--by and --label both name"),
        ("--label readmitted --by age", "has too few rows to train on"),
        ("--label readmitted --by hba1c", "is empty: every row needs its site"),
        (f"{STUDY} --ignore nope", "no column 'nope'"),
        (f"{STUDY} --loss huber", "--loss must be one of"),
        (f"{STUDY} --loss mse", "holds 'no', which is not a number"),
        (f"{STUDY} --missing 999", "--missing takes COLUMN=VALUE"),
        (f"{STUDY} --missing nope=1", "no column 'nope'"),
        (f"{STUDY} --numeric age --categorical age", "cannot be both"),
        ("--label admission --positive planned", "needs a label of two classes"),
        ("--label creatinine --positive 1", "needs a label of two classes"),
        ("--label days --label earlier_stays --loss cox", "The status 'earlier_stays' holds"),
        ("--label age --loss cross-entropy", "pass --loss mse"),
        ("--label age --label days --loss cox", "must hold 0 or 1"),
    ],
)
@pytest.mark.parametrize("command", ["split all.csv", "init p --data all.csv"])
def test_a_mistake_is_one_line_and_writes_nothing(command, options, message):
    assert message in fedwarden(f"{command} {options}").refusal
    assert [path.name for path in Path().iterdir()] == ["all.csv"]


def test_only_an_earlier_split_is_ever_replaced():
    fedwarden(f"split all.csv {STUDY}")
    before = contents("data")
    assert "pass --force" in fedwarden(f"split all.csv {STUDY}").refusal
    assert "exists already" in fedwarden(f"init . --data all.csv {STUDY}").refusal
    assert "itself" in fedwarden("split data/clean.csv --label readmitted --force").refusal
    assert "no column" in fedwarden("split all.csv --label nope --force").refusal
    assert contents("data") == before
    Path("data/schema.json").unlink()
    assert "no split wrote it" in fedwarden(f"split all.csv {STUDY} --force").refusal


INVERTED = {"readmitted": {"yes": "no", "no": "yes"}.get}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (INVERTED, "disagrees with the clean set: the same inputs go with the opposite 'readm"),
        (
            {"creatinine": lambda cell: int(cell) / 88.4},
            "the median of 'creatinine' is 0.995, compared with 88.5",
        ),
        ({"hba1c": lambda _: ""}, "'hba1c' is empty in 100% of its rows"),
        ({"age": lambda _: ""}, "'age' is empty in 100% of its rows"),
        ({"sex": lambda _: ""}, "'sex' is empty in 100% of its rows"),
        ({"earlier_stays": lambda cell: int(cell) - 1}, "'earlier_stays' is -1 in"),
    ],
)
def test_check_warns_of_a_site_that_disagrees_with_the_clean_set(columns, message):
    fedwarden(f"init . --data all.csv {STUDY}")
    save("own.csv", [row for row in changed("harbour", **columns) if row["hospital"] == "harbour"])
    (remark,) = remarks("own.csv")
    assert remark.startswith("warning: own.csv")
    assert message in remark


def test_peers_expose_a_large_site_whose_fault_got_into_the_clean_set():
    save("all.csv", changed("central", **INVERTED))
    fedwarden(f"init . --data all.csv {STUDY}")
    save("data/clean.csv", changed("central", **INVERTED)[::5])
    (remark,) = remarks()
    assert remark.startswith("warning: data/site-central.csv disagrees with 3 of the 3 other sites")


def test_codes_that_changed_places_are_named_only_beside_an_inverted_label():
    swapped = {"admission": lambda cell: SWAPPED.get(cell, cell)}
    save("all.csv", changed("central", **swapped))
    fedwarden(f"init . --data all.csv {STUDY}")
    assert remarks() == []
    save("all.csv", changed("central", **swapped, **INVERTED))
    fedwarden(f"split all.csv {STUDY} --force")
    (remark,) = remarks()
    assert "may be swapped too: 'admission' is 'transfer' in" in remark


def test_one_message_names_every_column_in_doubt_and_its_flags_settle_them():
    rows = [
        row
        | {"number": 7000 + 3 * at, "zip": f"0213{at % 3}"}
        | ({"creatinine": -999} if at % 9 == 0 else {})
        | {"lactate": "not done" if at % 5 else at % 37 / 10}
        for at, row in enumerate(ROWS)
    ]
    save("all.csv", rows)
    flags = [
        *("--ignore number", "--categorical zip"),
        *("--missing creatinine=-999", "--missing 'lactate=not done'"),
    ]
    refusal = fedwarden(f"init . --data all.csv {STUDY}").refusal
    assert all(flag in refusal for flag in flags)
    assert fedwarden("init . --data all.csv", *shlex.split(" ".join([STUDY, *flags]))).code == 0
    assert remarks() == []
    # The sites' own files still hold the placeholders, and the written ones do not.
    own = load_dataset("all.csv", schema="data/schema.json")
    gaps = [own.schema.features.index(f"{name} is missing") for name in ("creatinine", "lactate")]
    assert own.x[:, gaps].sum(0).tolist() == [134, 960]
    assert not re.search("-999|not done", Path("data/clean.csv").read_text())


def test_spellings_of_a_site_or_a_category_give_the_files_of_the_clean_table():
    rows = [row | {"hospital": HOSPITALS.index(row["hospital"])} for row in ROWS]
    save("all.csv", rows)
    typed = {"hospital": float, "sex": str.title, "readmitted": str.upper}
    save(
        "typed.csv",
        [
            row | {name: spell(row[name]) for name, spell in typed.items() if at % 4 == 0}
            for at, row in enumerate(rows)
        ],
    )
    fedwarden(f"split all.csv {STUDY}")
    fedwarden(f"split typed.csv {STUDY} --out other")
    assert len(site_files("other")) == 4
    assert contents("other") == contents("data")


@pytest.mark.filterwarnings("error::fedwarden.errors.DataWarning")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_that_windows_saved_gives_the_same_files_without_a_warning(encoding):
    save("all.csv", [row | {"sex": row["sex"].replace("female", "féminin")} for row in ROWS])
    Path("windows.csv").write_bytes(Path("all.csv").read_text("utf-8").encode(encoding))
    fedwarden(f"split all.csv {STUDY}")
    assert fedwarden(f"split windows.csv {STUDY} --out other").code == 0
    assert contents("other") == contents("data")


def test_a_positive_class_that_is_not_evident_is_asked_for_and_is_class_1():
    outcome = {"yes": "died", "no": "survived"}
    save("all.csv", [row | {"readmitted": outcome[row["readmitted"]]} for row in ROWS])
    command = f"init . --data all.csv {STUDY}"
    assert "--positive died or --positive survived" in fedwarden(command).refusal
    assert "must be 'died' or 'survived'" in fedwarden(f"{command} --positive dead").refusal
    assert "sensitivity describes, is 'died'" in fedwarden(f"{command} --positive died").out
    data = load_dataset("all.csv", schema="data/schema.json")
    assert positive_class(data.classes) == "died"
    assert data.y.tolist() == [row["readmitted"] == "yes" for row in ROWS]


@pytest.mark.parametrize("classes", [("abnormal", "normal"), ("0", "1")])
def test_the_positive_class_of_arrays_can_be_chosen(classes):
    y = np.arange(400) % 2
    np.savez("all.npz", x=np.column_stack([y, y]).astype(float), y=y, classes=classes)
    printed = fedwarden(f"init . --data all.npz --positive {classes[0]}").out
    assert f"all.npz --positive {classes[0]}\n" in printed
    assert fedwarden(f"split all.npz --positive {classes[0]}").code == 0
    named = tomllib.loads(Path("fedwarden.toml").read_text())["worker"]["classes"]
    data = load_dataset("data/site-1.npz", classes=named)
    assert data.classes == classes[::-1]
    assert data.y.tolist() == (data.x[:, 0] == 0).tolist()


@pytest.mark.parametrize("loss", ["--loss cox", ""])
@pytest.mark.parametrize(("censored", "event"), [("1", "2"), ("alive", "dead")])
def test_a_survival_status_is_named_until_its_event_is(loss, censored, event):
    status = {"yes": event, "no": censored}
    save("all.csv", [row | {"readmitted": status[row["readmitted"]]} for row in ROWS])
    command = f"init . --data all.csv --label days {STUDY} {loss}"
    assert f"'readmitted' holds '{censored}' and '{event}'" in fedwarden(command).refusal
    assert fedwarden(f"{command} --positive {event}").code == 0
    y = load_dataset("all.csv", schema="data/schema.json").y
    assert y.tolist() == [[row["readmitted"] == "yes", int(row["days"])] for row in ROWS]
    assert remarks() == []


def test_a_worker_with_another_schema_is_a_problem():
    fedwarden(f"init . --data all.csv {STUDY}")
    Path("other.json").write_text(Path("data/schema.json").read_text().replace('e": 6', 'e": 7'))
    head, _, tail = Path("fedwarden.toml").read_text().rpartition("data/schema.json")
    Path("fedwarden.toml").write_text(f"{head}other.json{tail}")
    assert "problem: Its schema differs from the detector's: give both the same file." in remarks()


def test_check_warns_of_inputs_on_wildly_different_scales():
    rng = np.random.default_rng(0)
    np.savez("all.npz", x=rng.random((400, 3)) * [1, 5, 9000], y=rng.integers(2, size=400))
    fedwarden("init . --data all.npz")
    fedwarden("split all.npz")
    (remark,) = remarks("data/site-1.npz")
    assert "wildly different scales: input 2 is about 5" in remark
    assert "and input 0 at most 0.9" in remark
