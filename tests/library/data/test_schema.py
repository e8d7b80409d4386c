"""One schema gives every site the same numbers, and its file keeps opening."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedwarden.data import (
    hold_out,
    load_dataset,
    load_inputs,
    read_schema,
    tables,
    write_schema,
)
from fedwarden.data.site_encoding import encoding_of
from fedwarden.errors import DataWarning, FormatError, InputError

STORED = Path(__file__).parents[2] / "fixtures/schema-1.json"
SITE = "âge,hba1c,days,sex,ill\n60,,,male,yes\n45,7,2,,no\n"
X = [[1, 0, 1, 4, 0, 1], [-0.5, 0.5, 0, 2, 0, 0]]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="site.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [SITE, "id;ILL;Sex;days;HbA1c;a\u0302ge\nP1;yes;male;NA;?;60,0\nP2;no;NA;2;7;45\n"],
    ids=["as it was written", "in another order and spelling, with another column"],
)
def test_a_schema_of_version_1_encodes_a_site(text):
    data = load_dataset(saved(text), schema=STORED)
    assert (data.x.tolist(), data.y.tolist(), data.classes) == (X, [1, 0], ("no", "yes"))


@pytest.mark.parametrize("kind", ["classes", "numbers", "flags", "survival"])
def test_a_stored_schema_encodes_as_the_code_that_wrote_it(kind):
    folder = STORED.with_name("schemas-1373b56")
    data = load_dataset(folder / "site.csv", schema=folder / f"{kind}.json")
    encoded = {"x": data.x.tolist(), "y": data.y.tolist(), "held_out": data.held_out.y.tolist()}
    assert encoded == json.loads((folder / "encoded.json").read_text())[kind]
    assert data.schema.kind == kind


def test_a_schema_of_version_2_encodes_a_site():
    text = (
        "lactate,sex,status,days\nNot done,unknown,dead,3\n-999.0,MALE,alive,4\n3,female,dead,5\n"
    )
    data = load_dataset(saved(text), schema=STORED.with_name("schema-2.json"))
    assert data.x.tolist() == [[0, 1, 0, 0], [0, 1, 0, 1], [2, 0, 1, 0]]
    assert (data.y.tolist(), data.y.dtype, data.classes) == ([[1, 3], [0, 4], [1, 5]], "f", ())


def test_a_schema_of_version_3_reads_what_was_too_rare_to_be_listed():
    text = "ward,ill\nnorth,yes\nattic,no\nsouth,perhaps\nsouth,no\n"
    with pytest.warns(DataWarning) as warned:
        data = load_dataset(saved(text), schema=STORED.with_name("schema-3.json"))
    assert (data.x.tolist(), data.y.tolist()) == ([[1, 0], [0, 0], [0, 1]], [1, 0, 0])
    assert [str(each.message).split(": ")[-1] for each in warned] == ["'perhaps'.", "'attic'."]
    with pytest.raises(InputError, match="'perhaps', which is not among its categories"):
        load_dataset(saved(text + "north,perhaps\n" * 9), schema=data.schema)


@pytest.mark.parametrize("name", ["schema-1.json", "schema-2.json", "schema-3.json"])
def test_a_stored_schema_is_the_same_when_it_is_written_again(name):
    write_schema(schema := read_schema(STORED.with_name(name)), "again.json")
    assert read_schema("again.json") == schema


def test_a_schema_of_version_1_reads_a_duration_in_the_unit_that_it_was_fitted_to():
    columns = {"âge": [60], "hba1c": [6], "sex": ["male"]}
    pq.write_table(pa.table(columns | {"days": pa.array([7000], pa.duration("ms"))}), "t.parquet")
    assert load_inputs("t.parquet", STORED)[0, 3] == 7000


def test_a_code_for_gaps_that_only_one_site_uses_is_warned_of():
    with pytest.warns(DataWarning, match="'âge' is read as it stands.*'-999'"):
        load_dataset(saved(SITE + "-999,7,2,,no\n"), schema=STORED)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('"version": 1', '"version": 2', True),
        ('"split": "split"', '"split": null', True),
        ('"centre": 50', '"centre": 50.0, "fill": 50, "missing": ["-999"]', True),
        ("hba1c", "HbA1c", True),
        ("hba1c", "glucose", False),
        ('"centre": 50', '"centre": 51', False),
        ('"scale": 10', '"scale": 1', False),
        ('"fill": 4', '"fill": 5', False),
        ('"no", "yes"', '"yes", "no"', False),
        ('"female", "male"', '"male", "female"', False),
    ],
)
def test_the_fingerprint_changes_only_with_what_the_numbers_mean(old, new, same):
    other = read_schema(saved(STORED.read_text("utf-8").replace(old, new), "s.json"))
    assert encoding_of(read_schema(STORED)).schema == "b0df7aa9a645dcbf"
    assert (encoding_of(other).schema == "b0df7aa9a645dcbf") == same


def test_without_a_schema_the_fingerprint_is_that_of_the_class_names():
    named = [("cat", "dog"), ("dog", "cat"), ("1", "0"), ("3", "5")]
    assert len({*filter(None, (encoding_of(None, classes) for classes in named))}) == 4
    assert not any([encoding_of(None, ("0", "1")), encoding_of(None)])


def test_new_rows_need_no_label():
    assert load_inputs(saved("âge,hba1c,days,sex\n60,,,male\n"), STORED).tolist() == X[:1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hba1c,days", "glucose,nights", "It has no column 'hba1c', 'days'."),
        ("male", "M", "row 2, the column 'sex' holds 'M', which is not among its categories"),
        ("yes", "1", "the column 'ill' holds '1', which is not among its categories: 'no', 'yes'"),
    ],
)
def test_a_missing_column_or_an_unknown_category_is_named(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(saved(SITE.replace(old, new)), schema=STORED)


@pytest.mark.parametrize("options", [{"label": "sex"}, {"ignore": "days"}, {"classes": ["a", "b"]}])
def test_options_may_not_contradict_the_schema(options):
    with pytest.raises(InputError, match="schema"):
        load_dataset(saved(SITE), schema=STORED, **options)


def test_a_split_column_holds_rows_out():
    path = saved("âge,hba1c,days,sex,ill,split\n60,,,male,yes,Train\n45,7,2,,no,test\n")
    train, test = hold_out(load_dataset(path, schema=STORED), 0.5)
    assert (train.x.tolist(), test.x.tolist()) == (X[:1], X[1:])
    assert load_dataset(path, schema=STORED, split="test").x.tolist() == X[1:]
    with pytest.raises(InputError, match="holds 'tset', and must hold 'train' or 'test'"):
        load_dataset(saved(path.read_text("utf-8").replace("test", "tset")), schema=STORED)


def test_a_schema_is_fitted_to_the_training_rows_of_all_sites():
    north = saved("dose,ward,y,split\n1,a,10.5,train\n3,a,20.5,train\n900,c,0,test\n", "north.csv")
    south = saved("y;ward;dose\n30,5;b;5\n40,5;b;7\n", "south.csv")
    sheets = [tables.read_table(path, ["y"]) for path in (north, south)]
    schema = tables.fit_schema(sheets, ["y"], split="split")
    write_schema(schema, "schema.json")
    assert read_schema("schema.json") == schema
    assert schema.features == ("dose", "ward=a", "ward=b", "ward=c")
    sites = [load_dataset(path, schema="schema.json") for path in (north, south)]
    x, y = np.concatenate([site.x for site in sites]), np.concatenate([site.y for site in sites])
    np.testing.assert_allclose(x[:, 0], np.array([-3, -1, 1, 3]) / 5**0.5, rtol=1e-4)
    np.testing.assert_allclose(y, x[:, 0], rtol=1e-4)
    np.testing.assert_allclose(schema.in_units(y), [10.5, 20.5, 30.5, 40.5], rtol=1e-6)


def test_a_schema_saved_on_windows_is_the_same():
    Path("s.json").write_bytes(b"\xef\xbb\xbf" + STORED.read_bytes().replace(b"\n", b"\r\n"))
    assert read_schema("s.json") == read_schema(STORED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4, "more": 0', "has format version 4"),
        ("fedwarden-schema", "other", 'It lacks "format"'),
        ('"centre": 50', '"center": 50', "The key 'center' is not one of"),
        ('"centre": 50', '"centre": "50"', "'centre' of 'âge' must be a number"),
        ('"centre": 50', '"centre": NaN', "needs finite numbers"),
        ('"centre": 50', '"centre": 50, "centre": 5', "'centre' is given twice"),
        ('"scale": 10', '"scale": 0', "a scale above 0"),
        ('"days"', '"ill"', "'ill' is named twice"),
        ('"no", "yes"', "0, 1", "must each be in quotes"),
        ('"classes"', '"flags"', "are numbers, without categories"),
        ('"classes"', '"survival"', "Survival has two label columns"),
        ('"fill": 4', '"missing": [-999]', "The 'missing' of 'days' must each be in quotes"),
        ('"male"]', '"male",]', "is not JSON"),
    ],
)
def test_a_faulty_schema_is_refused_with_the_cause(old, new, message):
    text = STORED.read_text("utf-8")
    assert old in text
    with pytest.raises(FormatError, match=re.escape(message)):
        read_schema(saved(text.replace(old, new), "s.json"))


def test_without_the_extra_a_schema_opens_and_a_table_names_the_extra():
    script = f"""
import sys
sys.modules["pyarrow"] = None
from fedwarden.data import load_dataset, read_schema
print(read_schema({str(STORED)!r}).classes)
load_dataset("site.csv", label="ill")"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "('no', 'yes')\n"
    assert "install fedwarden with its [tables] extra" in run.stderr
