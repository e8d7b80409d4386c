"""Tables as programs and spreadsheets save them: the same numbers, or the cause."""

import csv
import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.data import NumberColumn, TableSchema, hold_out, load_dataset
from fedwarden.errors import InputError

CLEAN = "age,cost,sex,ill\n61,1234.5,female,yes\n45,,male,no\n-7,0.25,,no\n"
X = [[61, 1234.5, 1, 0], [45, 617.375, 0, 1], [-7, 0.25, 0, 0]]
GERMAN = "age;cost;sex;ill\n61;1.234,5;female;yes\n45;;male;no\n-7;0,25;;no\n"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, name="t.csv", label="ill", **options):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return load_dataset(name, label=label, **options)


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "a hint of the separator": f"sep=;\n{GERMAN}",
    "tabs": CLEAN.replace(",", "\t"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "titles": f'Patients, by age, 2024\n"Who is",ill\n,,,\n\n{CLEAN}',
    "empty rows": CLEAN.replace("yes\n", "yes\n\n,,,\n") + ",,,\n \n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "a header again": CLEAN.replace("yes\n", "yes\nage,cost,sex,ill\n"),
    "the index of pandas": ",age,cost,sex,ill\n"
    + "".join(f"{n},{line}\n" for n, line in enumerate(CLEAN.splitlines()[1:])),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": f"Résumé\n{CLEAN}".encode("cp1252"),
    "NA": CLEAN.replace("45,,", "45,NA,").replace(",,", ",#N/A,"),
    "spaces and quotes": CLEAN.replace(",", " , ").replace("female ", '"female"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').replace("-7", "−7"),
    "exponents": CLEAN.replace("0.25", "2.5E-01").replace("61", "+61."),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_is_the_same_however_it_was_saved(text):
    data = load(text)
    assert data.schema.features == ("age", "cost", "sex=female", "sex=male")
    np.testing.assert_allclose(data.x, X, rtol=1e-4)
    assert (data.y.tolist(), data.classes) == ([1, 0, 0], ("no", "yes"))


def test_parquet_gives_what_csv_gives():
    columns = {
        "age": pa.array([61, 45, -7], pa.int8()),
        "cost": [1234.5, float("nan"), 0.25],
        "sex": pa.array(["female", "male", None]).dictionary_encode(),
        "ill": ["yes", "no", "no"],
        "visits": [[1], [], [2, 3]],
        "__index_level_0__": [5, 6, 7],
    }
    pq.write_table(pa.table(columns), "t.parquet")
    data = load_dataset("t.parquet", label="ill", ignore="visits")
    np.testing.assert_array_equal(data.x, load(CLEAN).x)
    with pytest.raises(InputError, match="'visits' holds neither numbers nor text"):
        load_dataset("t.parquet", label="ill")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("age,ill\n", "no rows below its header"),
        (CLEAN.replace("ill", "illl"), "no column 'ill'. Is it 'illl'?"),
        (CLEAN.replace("cost", "age"), "more than one column 'age'"),
        (CLEAN.replace("cost", ""), "Column 2 holds values but has no name"),
        (CLEAN.replace("45", "1e999"), "'1e999', which is too large"),
        (CLEAN.replace("45", "1e39"), "'1e39', which is too large"),
        (CLEAN.replace("0.25", '"0,25"'), "use one decimal mark"),
        ("cost;ill\n1.234;yes\n17;no\n", "'1.234', whose mark could set off decimals or thousands"),
        ('cost,ill\n"1,234",yes\n17,no\n', "'1,234', whose mark could"),
        ('cost,codes,ill\n1.234,"1,2",yes\n17,3,no\n', "'1.234', whose mark could"),
        (CLEAN.replace("yes", ""), "row 2, the column 'ill' is empty: every row needs its label"),
        (CLEAN.replace("1234.5", "1234,5"), "header has 4 columns, and row 2 has 5"),
        (CLEAN + "38,2", "header has 4 columns, and row 5 has 2"),
        (CLEAN.replace("yes", '"yes'), "Row 2 cannot be read"),
        (CLEAN + "Total,1234.75,,\n", "remove the row of totals"),
        (CLEAN.replace("45,", "106,,Total,no\n45,"), "Row 3 holds 'Total': remove the row of"),
        (CLEAN.replace("45,", ",12,Average,no\n45,"), "Row 3 holds 'Average': remove the row"),
        (CLEAN + "99,2000,Subtotal north,no\n98,3000,Subtotal south,no\n", "'Subtotal north'"),
        (bytes(range(256)), "It is not text"),
        (CLEAN.encode("utf-16")[:-1], "is damaged text"),
        (CLEAN.replace("ill\n", "ill\n-,-,,-\n") + "3,4,,no\n", "Row 2 holds '-', '-' above the"),
        (CLEAN.replace("ill\n", "ill\nyears,$,,\n") + "3,4,,no\n", "if it gives their units"),
        ("age,ill\n61,0\n45,-\n50,1\n", "row 3, the column 'ill' holds '-': every row needs its"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=f"^t.csv.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    ("name", "label", "message"),
    [
        ("t.parquet", "ill", "is not a Parquet file"),
        ("t.xlsx", "ill", "cannot be read as a workbook"),
        ("t.npz", "ill", "takes no label"),
        ("t.csv", None, "name its schema file"),
    ],
)
def test_the_name_and_the_options_must_suit_the_content(name, label, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN, name, label)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b;ill\n1.234;0,5;no\n", 1234),
        ("a;b;ill\n1,234;0,5;no\n", 1.234),
        ("a;b;ill\n1.234;0.5;no\n", 1.234),
        ('a,b,ill\n"1,234",0.5,no\n', 1234),
        ("a,b,ill\n1.234,5,no\n", 1.234),
    ],
)
def test_the_other_columns_settle_a_doubtful_mark(text, value):
    assert load(text).x[0, 0] == pytest.approx(value)


WESTERN = (
    "Réa féminin Müller Genève São Málaga Århus Tromsø âge µg/L °C Größe Niño Hôpital €uro "
    "d’accord Cœur Göteborg Città Ísland Zürich männlich não sí Ø"
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("rows", [1, 30_000], ids=["a short file", "the end of a long one"])
def test_one_accented_word_keeps_its_spelling(encoding, rows):
    for word in WESTERN.split()[:: 1 if rows == 1 else 6]:
        text = "age,ward,ill\n" + "45,A,no\n" * rows + f"61,{word},yes\n"
        assert f"ward={word}" in load(text.encode(encoding)).schema.features


def test_a_category_in_another_code_page_is_not_taken_for_one_of_the_schemas():
    text = "ward,ill\nŁódź,yes\nA,no\n"
    schema = load(text).schema
    with pytest.raises(InputError, match="'£ódŸ', which is not among its categories"):
        load(text.encode("cp1250"), schema=schema)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


CELLS = [
    ["age", "cost", "sex", "ill"],
    [61, 1234.5, "female", "yes"],
    ["45", "#N/A", "male", "no"],
    [-7.0, 0.25, None, "no"],
]


def test_a_workbook_gives_what_csv_gives():
    titled = [["Patients"], [], *([None, *row] for row in CELLS)]
    path = workbook(notes=[["Read me"]], empty=[], patients=titled, hidden=CELLS[:2])
    data, clean = load_dataset(path, label="ill"), load(CLEAN)
    assert (data.x.tolist(), data.y.tolist()) == (clean.x.tolist(), clean.y.tolist())
    assert data.schema == clean.schema


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"north": CELLS, "south": CELLS}, "Its sheets 'north', 'south' could each be the table"),
        ({"a": [*CELLS, [3, "#DIV/0!", "male", "no"]]}, "but also '#DIV/0!' in row 5"),
        ({"a": [*CELLS, ["Total", 1234.75]]}, "Row 5 holds 'Total'"),
        ({"a": [["seen", "ill"], [date(2024, 1, 2), 0], [date(2024, 3, 4), 1]]}, "'2024-01-02'"),
        ({"a": []}, "It is empty"),
    ],
)
def test_a_faulty_workbook_is_refused_with_the_cause(sheets, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(workbook(**sheets), label="ill")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "a workbook"])
def test_a_duration_is_in_seconds(unit):
    stays, ill, path = [timedelta(days=1), timedelta(days=200)], [0, 1], "t.parquet"
    if unit == "a workbook":
        path = workbook(a=[["stay", "ill"], *zip(stays, ill, strict=True)])
    else:
        pq.write_table(pa.table({"stay": pa.array(stays, pa.duration(unit)), "ill": ill}), path)
    assert load_dataset(path, label="ill").x[:, 0].tolist() == [86_400, 200 * 86_400]


def test_the_work_grows_in_proportion_to_the_columns(monkeypatch):
    scans, scan = [], pc.match_substring_regex
    monkeypatch.setattr(pc, "match_substring_regex", lambda *given: scans.append(1) or scan(*given))

    def work(columns):
        scans.clear()
        header = ",".join(f"g{n}" for n in range(columns))
        load(f"{header},ill\n" + "7.673," * columns + "no\n" + "3.766," * columns + "yes\n")
        return len(scans)

    assert work(80) <= 4 * work(20)


def test_an_operation_may_be_total():
    rows = "total,61,yes\nsubtotal,70,no\ntotal,45,no\nsubtotal,52,no\nTotal hip,50,no\n"
    assert len(load(f"resection,age,ill\n{rows}")) == 5


def test_a_first_row_of_gaps_is_a_patient():
    assert len(load(CLEAN.replace("ill\n", "ill\nNA,,male,no\n") + "3,4,,no\n")) == 5


def test_text_that_resembles_a_gap_or_a_number_stays_a_category():
    data = load("drug,rhesus,stage,ill\nNone,+,IIa,TRUE\naspirin,-,1.0,false\nNone,-,III,True\n")
    assert data.schema.features == (
        *("drug=None", "drug=aspirin", "rhesus=+", "rhesus=-"),
        *("stage=1", "stage=III", "stage=IIa"),
    )
    assert (data.classes, data.y.tolist()) == (("false", "true"), [1, 0, 1])


@pytest.mark.parametrize(
    ("label", "kind", "y"),
    [
        ("grade", "classes", [1, 0, 2]),
        ("days", "numbers", [30.5, 400, 12]),
        (["days", "grade"], "numbers", [[30.5, 3], [400, -1], [12, 10]]),
        (["died", "moved"], "flags", [[1, 0], [0, 0], [1, 1]]),
        (["days", "died"], "survival", [[1, 30.5], [0, 400], [1, 12]]),
    ],
)
def test_the_labels_values_decide_the_task(label, kind, y):
    data = load(
        "grade,days,died,moved\n3,30.5,1,false\n-1,400,0,false\n10,12,1,true\n", label=label
    )
    assert (data.schema.kind, data.y.tolist()) == (kind, y)


def test_classes_fix_the_order_at_a_site_that_lacks_one():
    assert load(CLEAN, classes=["maybe", "yes", "no"]).y.tolist() == [1, 2, 2]


def test_a_share_is_held_out_of_each_class_and_always_the_same():
    data = load("n,ill\n" + "".join(f"{n},{int(n < 20)}\n" for n in range(100)), numeric="n")
    train, test = hold_out(data, 0.25)
    assert np.bincount(test.y).tolist() == [20, 5]
    assert sorted([*train.x[:, 0], *test.x[:, 0]]) == [*range(100)]
    np.testing.assert_array_equal(hold_out(data, 0.25)[1].x, test.x)
    assert hold_out(data) == (data, None)


def test_an_npz_file_may_hold_targets_that_are_no_classes():
    np.savez("r.npz", x=np.ones((2, 3)), y=[-0.5, 2.5])
    assert load_dataset("r.npz", as_classes=False).y.tolist() == [-0.5, 2.5]
    np.savez("r.npz", x=np.ones((2, 3)), y=[1, np.nan])
    with pytest.raises(InputError, match="The target of sample 1 holds NaN"):
        load_dataset("r.npz", as_classes=False)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-(2.0**60), 2.0**60, width=32), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_number_reads_back_in_any_dialect(tmp_path_factory, values, marks, quoting):
    path = tmp_path_factory.mktemp("dialect") / "t.csv"
    rows = [[repr(each).replace(".", marks[1]) for each in (value, 0.5)] for value in values]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=marks[0], quoting=quoting).writerows([["a", "y"], *rows])
    schema = TableSchema((NumberColumn("a"),), (NumberColumn("y"),), "numbers")
    assert load_dataset(path, schema=schema).x[:, 0].tolist() == values
