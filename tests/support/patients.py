"""The tutorial's synthetic patients, as the rows of each hospital."""

import csv
from pathlib import Path

from scripts import make_patients

with make_patients.PATH.open(newline="") as _file:
    ROWS = list(csv.DictReader(_file))
COLUMNS = [name for name in ROWS[0] if name != "hospital"]
INVERTED = {"readmitted": {"yes": "no", "no": "yes"}.get}


def rows_of(site, **changes):
    own = (row for row in ROWS if row["hospital"] == site)
    return [{name: changes.get(name, str)(row[name]) for name in COLUMNS} for row in own]


def save(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
