"""A column's type, and the positive class, are taken only where the cells leave no doubt."""

import csv
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from fedwarden.data import CategoryColumn, load_dataset, load_inputs
from fedwarden.errors import DataWarning, InputError

ROWS = 150
AGES = np.random.default_rng(0).normal(60, 12, ROWS).round().astype(int).tolist()
MONTHS = ["JAN", "FEB", "MAR"]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(cells, labels=("no", "yes"), name="it"):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ([cell, labels[n % len(labels)]] for n, cell in enumerate(cells))
        csv.writer(file).writerows([[name, "ill"], *rows])
    return "t.csv"


def load(cells, labels=("no", "yes"), **options):
    return load_dataset(save(cells, labels), label="ill", **options)


def among(values, *codes, every=10):
    return [codes[n // every % len(codes)] if n % every == 0 else v for n, v in enumerate(values)]


def each(cell):
    return [cell(n) for n in range(ROWS)]


NOT_NAMES = {
    "a unit": [f"{age}kg" for age in AGES],
    "a unit after a space": each(lambda n: f"{5 << n % 3} mg"),
    "a currency first": [f"USD {age}" for age in AGES],
    "percentages": [f"{age}%" for age in AGES],
    "blood pressures": [f"{age + 60}/{age}" for age in AGES],
    "dates of SAS": each(lambda n: f"{n % 28 + 1:02}{MONTHS[n % 3]}2024"),
    "dates with the month first": each(lambda n: f"{MONTHS[n % 3]} {n % 7 + 1}, 2024"),
    "months": each(lambda n: f"{MONTHS[n % 3].title()}-24"),
    "quarters": each(lambda n: f"Q{n % 4 + 1} 2024"),
    "dates with dashes": each(lambda n: f"{n % 3 + 1}-12-24"),
    "limits of detection": each(lambda n: ("<5", ">100", "negative")[n % 3]),
    "times of day": each(lambda n: f"{n % 12}:30"),
    "ids of several visits": each(lambda n: f"P{n // 10}"),
    "rare notes": each(lambda n: "" if n % 5 else "a" * (n + 1)),
    "genotypes": each(lambda n: ("AA", "Aa", "aa", "untested")[n % 4]),
}
MIXED = {
    "mostly not done": (
        [age if n % 4 == 0 else "not done" for n, age in enumerate(AGES)],
        "not done",
    ),
    "a score, mostly not asked": (each(lambda n: "not asked" if n % 4 else n % 3), "not asked"),
    "a limit of detection": (among(AGES, "<5"), "<5"),
    "-999": (among(AGES, -999), "-999"),
    "-999 once": (among(AGES, -999, every=ROWS), "-999"),
    "-999 with decimals": (among(AGES, "-999.00"), "-999"),
    "-888 once": (among(AGES, -888, every=ROWS), "-888"),
    "-200 once": (among(AGES, -200, every=ROWS), "-200"),
    "an integer's limit": (among(AGES, 2**31 - 1, every=ROWS), "2147483647"),
    "-999 beside one value": (among([1] * ROWS, -999), "-999"),
    "1000": (among(AGES, 1000), "1000"),
    "-1": (among(AGES, -1), "-1"),
    "999.9": (among(AGES, 999.9), "999.9"),
    "888": (among(AGES, 888), "888"),
    "999 in a long tail": (among(each(lambda n: n**3 // 4000), 999), "999"),
    "9 beside 1 and 2": (among(each(lambda n: n % 2 + 1), 9), "9"),
    "-9 among costs": (among(each(lambda n: round(1.05**n, 1)), -9), "-9"),
    "a height of 0": (among(each(lambda n: 160 + n % 30), 0), "0"),
}
NOT_MEASURED = {
    "postcodes": each(lambda n: ("02139", "02115", "10001")[n % 3]),
    "postcodes without a zero": each(lambda n: (10001, 60614, 94112)[n % 3]),
    "ids, one of them twice": each(lambda n: 7 * max(n, 1)),
    "long ids of several visits": each(lambda n: 100234 + n // 3),
    "ids by site": each(lambda n: 1000 * (n > 10) + 3000 * (n > 140) + n),
    "a sample of ids": np.random.default_rng(0).choice(9000, ROWS, replace=False).tolist(),
    "ids, twenty of them twice": each(lambda n: 1000 + n % 130),
    "times in milliseconds": each(lambda n: 1_704_067_200_000 + 86_400_000 * (n % 70)),
    "dates as numbers": each(lambda n: 20240101 + n % 28),
}


@pytest.mark.parametrize(
    "cells", [*NOT_NAMES.values(), *NOT_MEASURED.values()], ids=[*NOT_NAMES, *NOT_MEASURED]
)
def test_what_is_neither_amounts_nor_names_is_refused_until_it_is_declared(cells):
    with pytest.raises(InputError, match=r"The column 'it' .*--categorical it"):
        load(cells)
    assert len(load(cells, categorical="it").schema.features) == len({*map(str, cells)} - {""})


@pytest.mark.parametrize("cells", NOT_MEASURED.values(), ids=NOT_MEASURED)
def test_numbers_that_look_like_codes_can_be_declared_amounts(cells):
    np.testing.assert_allclose(load(cells, numeric="it").x[:, 0], [*map(float, cells)], rtol=1e-6)


@pytest.mark.parametrize("name", ["PLZ", "zip_code", "wardId", "admission type id", "ICD9", "date"])
def test_numbers_under_the_name_of_a_code_are_refused_unless_there_are_two(name):
    with pytest.raises(InputError, match="is named as ids, codes and dates are"):
        load_dataset(save([8001, 3011, 1201], name=name), label="ill")
    assert load_dataset(save([1, 2], name=name), label="ill").x.tolist() == [[1], [2]]


@pytest.mark.parametrize(("cells", "value"), MIXED.values(), ids=MIXED)
def test_a_placeholder_is_named_and_then_read_as_a_gap(cells, value):
    with pytest.raises(InputError, match=f"--missing '?it={re.escape(value)}"):
        load(cells)
    emptied = ["" if str(cell).removesuffix(".00") == value else cell for cell in cells]
    assert load(cells, missing={"it": value}).x.tolist() == load(emptied).x.tolist()


def test_several_placeholders_are_found_at_once_or_in_turn():
    cells = among(each(lambda n: n % 5), 97, 98, 99)
    with pytest.raises(InputError, match="holds 7, which stands apart"):
        load(among(each(lambda n: n % 2 + 1), 7, 9))
    with pytest.raises(InputError, match="holds 97, which stands apart"):
        load(cells)
    assert load(cells, missing={"it": [97, 98, 99]}).x.max() == 4


def test_a_placeholder_is_compared_as_the_file_writes_numbers():
    assert load(["999,000", "999.0", "1,000.5"], missing={"it": 999}).x[0, 0] == 999_000


def test_a_placeholder_in_a_label_is_no_class():
    with pytest.raises(InputError, match="'ill' holds -999"):
        load(AGES, (0, 1, 0, 1, -999))


@pytest.mark.parametrize("header", ["", " "])
def test_values_under_a_blank_header_are_not_dropped(header):
    with pytest.raises(InputError, match=re.escape("has no name in the header")):
        load_dataset(save(AGES, name=header), label="ill")


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_measurements_raise_no_doubt(seed):
    rng = np.random.default_rng(seed)
    for rows in (30, 150, 1500):
        columns = {
            "age": rng.integers(18, 95, rows),
            "stays": rng.poisson(1.2, rows),
            "days": rng.geometric(0.2, rows),
            "birth weight": rng.normal(3400, 500, rows).round(),
            "platelets": rng.normal(250, 50, rows).round() * 1000,
            "cost": rng.lognormal(8, 1.5, rows).round(),
            "crp": rng.lognormal(1, 1.2, rows).round(1),
            "change": rng.normal(1, 3, rows).round(),
            "dose": rng.choice([0, 10, 20, 40, 80], rows),
            "oxygen": rng.choice([21, 28, 35, 40, 100], rows),
            "coma scale": rng.choice([3, 13, 14, 15], rows),
            "lipid": rng.integers(3, 9, rows),
            "year": rng.integers(2015, 2025, rows),
            "ill": np.arange(rows) % 2,
        }
        table = np.column_stack([*columns.values()])
        np.savetxt("t.csv", table, "%.10g", ",", header=",".join(columns), comments="")
        np.testing.assert_allclose(load_dataset("t.csv", label="ill").x, table[:, :-1], rtol=1e-6)


@pytest.mark.parametrize("rows", [500, 50_000])
@pytest.mark.parametrize("mean", [52_000, 250_000, 1_500_000])
def test_large_amounts_are_no_ids(mean, rows):
    amounts = np.random.default_rng(0).normal(mean, mean / 8, rows).round().astype(int).tolist()
    assert load(amounts).x[:, 0].tolist() == amounts


def test_a_count_may_reach_9():
    assert load(among(each(lambda n: n % 3), 9, every=ROWS)).x.max() == 9


@pytest.mark.parametrize(
    "names",
    [
        ["<18", "18-64", ">64"],
        [f"[{age}-{age + 5})" for age in range(0, 90, 5)],
        ["(18.5, 25.0]", "(25.0, 30.0]"],
        ["1st", "2nd", "3rd"],
        ["negative", "1+", "2+"],
        ["0+", "0-", "AB+"],
    ],
)
def test_bands_and_grades_are_categories(names):
    assert load(names * 5).schema.inputs == (CategoryColumn("it", tuple(sorted(names))),)


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["T1", "T2", "T3", "ward 12"], ("T1", "T2", "T3", "ward 12")),
        (["male", "Male", "female", "male", "male."], ("female", "male")),
        (["central", "CENTRAL", "central"], ("central",)),
        (["M", "m", "M", "F"], ("F", "M")),
    ],
)
def test_names_are_categories_under_their_commonest_spelling(cells, categories):
    data = load(cells)
    assert data.schema.inputs == (CategoryColumn("it", categories),)
    assert data.x.sum(1).tolist() == [1] * len(cells)


def test_truths_may_stand_among_ones_and_zeros():
    assert load(["TRUE", "false", "1", "0"]).x[:, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["250", "250.0", "250.00"], ("250", "250.0", "250.00")),
        (["038.9", "250", "250.0", "38.9"], ("038.9", "250", "250.0", "38.9")),
        (["1", "1.0", "2.0"], ("1", "2")),
    ],
)
def test_decimals_tell_codes_apart_where_the_column_uses_them(cells, categories):
    data = load(cells, categorical="it")
    assert data.schema.inputs[0].categories == categories
    assert data.x.sum(0).all()


def test_a_site_may_not_use_a_code_that_only_resembles_one_of_the_schemas():
    schema = load(["250", "250.0", "250.00", "428"], categorical="it").schema
    with pytest.raises(InputError, match=r"'428\.0', which is not among its categories"):
        load_inputs(save(["428.0"]), schema)


@pytest.mark.parametrize(
    "classes",
    [("no", "Yes"), ("0", "1"), ("-1", "1"), ("-", "+"), ("not ill", "ill"), ("Nein", "Ja")],
)
def test_an_evident_positive_class_is_class_1(classes):
    with warnings.catch_warnings(action="error"):
        assert load(AGES, classes[::-1]).classes == classes


@pytest.mark.parametrize("classes", [("died", "survived"), ("1", "2"), ("benign", "malignant")])
def test_any_other_positive_class_is_named_in_a_warning_or_chosen(classes):
    with pytest.warns(DataWarning, match="Without `positive`, the positive class is the second"):
        assert load(AGES, classes).classes == classes
    with warnings.catch_warnings(action="error"):
        data = load(AGES, classes, positive=classes[0])
    assert (data.classes, data.y[:2].tolist()) == (classes[::-1], [1, 0])
