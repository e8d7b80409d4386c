"""What a site's summary tells and withholds, and the schema and findings that follow from some."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from fedwarden.data import load_inputs, write_schema
from fedwarden.data.statistics.disclosure import (
    TypedColumn,
    TypedTable,
    summarize,
    summarize_column,
)
from fedwarden.data.statistics.findings import compare_sites
from fedwarden.data.statistics.fitting import schema_from
from fedwarden.data.statistics.messages import PLAN, SUMMARY
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import Association, Code, Moments, require_plausible
from fedwarden.errors import InputError

PLANNED = TablePlan(("age", "dose", "ward"), ("ill",))
WARDS = ("east", "west", "attic")


def table(seed, rows=300, *, unit=1.0, inverted=False, wards=WARDS, signal=1.0):
    rng = np.random.default_rng(seed)
    age, dose, ward = rng.normal(size=rows), rng.normal(size=rows), rng.integers(2, size=rows)
    ill = (signal * (age - dose + ward) + rng.normal(size=rows) > 0.5 * signal) != inverted
    ward[0] = 2
    inputs = (
        TypedColumn("age", 60 + 10 * age),
        TypedColumn("dose", (100 + 15 * dose) * unit),
        TypedColumn("ward", ward.astype(float), wards),
    )
    return TypedTable("classes", inputs, (TypedColumn("ill", ill.astype(float), ("no", "yes")),))


def sites(count=4, **odd):
    """The first site is the odd one."""
    return {f"s{n}": summarize(table(n, **odd if n == 0 else {}), 10) for n in range(count)}


def codes(summaries):
    found = compare_sites(summaries)
    return {site: [each.code for each in found[site]] for site in found if found[site]}


def with_column(summary, name, **changes):
    inputs = [replace(each, **changes) if each.name == name else each for each in summary.inputs]
    return replace(summary, inputs=tuple(inputs))


@settings(deadline=None)
@given(st.lists(st.integers(0, 40), min_size=2, max_size=7), st.integers(2, 15), st.booleans())
def test_no_count_is_below_min_rows_even_by_subtraction(counts, min_rows, numeric):
    values = np.repeat([np.nan, *range(len(counts) - 1)], counts)
    names = None if numeric else tuple(map(str, range(len(counts))))
    told = summarize_column(TypedColumn("x", values, names), min_rows)
    shown = [code.rows for code in told.codes if code.rows is not None]
    assert all(counts[int(code.value) + 1] >= min_rows for code in told.codes)
    assert all(each >= min_rows for each in (*shown, told.gaps or min_rows))
    assert not 0 < len(values) - sum(shown) - told.gaps < min(min_rows, len(values))
    if told.moments:  # They add nothing to the counts.
        untold = len(values) - sum(shown) - told.gaps
        counted = [float(code.value) for code in told.codes for _ in range(code.rows or untold)]
        assert told.moments.mean == pytest.approx(np.mean(counted))


def test_the_mean_of_a_flag_does_not_tell_of_its_few_ones():
    told = [
        summarize_column(TypedColumn("hiv", np.repeat([0.0, 1.0], [50 - ones, ones])), 10)
        for ones in (1, 9)
    ]
    assert told[0] == told[1]
    assert (told[0].codes, told[0].moments.mean) == ((Code("0", None),), 0)


def with_ward(values, seed):
    own = table(seed)
    return summarize(replace(own, inputs=(*own.inputs[:2], TypedColumn("ward", values))), 10)


def test_an_empty_cell_at_each_site_does_not_cost_a_column_of_two_codes():
    values = np.repeat([1, 2, np.nan], [150, 149, 1])
    ward = schema_from(PLANNED, {f"s{n}": with_ward(values, n) for n in range(3)}).inputs[2]
    assert (ward.name, ward.centre, ward.scale, ward.limit) == ("ward", 1.5, 0.5, None)


def test_a_scale_on_one_sites_word_cannot_blow_up_the_others_inputs(tmp_path):
    summaries = {f"s{n}": with_ward(np.repeat([1.0, 2.0], [297, 3]), n) for n in range(4)}
    summaries["s0"] = with_column(summaries["s0"], "ward", moments=Moments(9, 1e-30, 9, 9, 9))
    write_schema(schema_from(PLANNED, summaries), tmp_path / "schema.json")
    (tmp_path / "rows.csv").write_text("age,dose,ward\n60,100,1\n60,100,2\n")
    assert load_inputs(tmp_path / "rows.csv", tmp_path / "schema.json")[:, 2].tolist() == [0, 10]


def test_a_few_gaps_are_not_counted():
    values = np.arange(60.0)
    values[:3] = np.nan
    assert summarize_column(TypedColumn("x", values), 10).gaps == 0
    values[:12] = np.nan
    assert summarize_column(TypedColumn("x", values), 10).gaps == 12


def test_one_wild_number_cannot_be_read_from_the_sums():
    ages = np.random.default_rng(0).normal(60, 10, 80)
    told = [summarize_column(TypedColumn("age", np.append(ages, x)), 10) for x in (1e4, 1e9)]
    assert told[0] == told[1]
    assert told[0].moments.mean == pytest.approx(ages.mean(), abs=2)


def test_a_class_with_few_rows_has_no_count_and_no_correlation():
    own = table(0)
    own.labels[0].values[:] = np.arange(300) < 4
    summary = summarize(own, 10)
    assert summary.labels[0].codes == (Code("no", None),)
    assert not any(column.associations for column in summary.inputs)


def test_a_category_that_is_rare_within_a_class_has_no_correlation():
    own = table(0)
    ward, ill = own.inputs[2].values, own.labels[0].values
    ward[:] = np.arange(300) % 2
    assert summarize(own, 10).inputs[2].associations
    ward[np.flatnonzero(ill)[3:]] = 0
    assert not summarize(own, 10).inputs[2].associations


def test_the_schema_has_the_scales_and_no_rare_category():
    schema = schema_from(PLANNED, sites())
    age, dose, ward = schema.inputs
    assert (age.centre, age.scale) == pytest.approx((60, 10), abs=1)
    assert (dose.centre, dose.scale) == pytest.approx((100, 15), abs=1.5)
    assert (ward.categories, ward.complete) == (("east", "west"), False)
    assert schema.classes == ("no", "yes")


@pytest.mark.parametrize("count", [3, 4, 7])
@pytest.mark.parametrize(
    "lie",
    [
        {"moments": Moments(1e90, 1e90, 0, 0, 0)},
        {"moments": Moments(-1e9, 1e-30, 0, 0, 0)},
        {"moments": Moments(60, 0, 60, 60, 60)},
        {"flag": True},
        {"numeric": False, "moments": None, "codes": (Code("old", 20),)},
    ],
)
def test_one_lying_site_cannot_move_the_scales(count, lie):
    summaries = sites(count)
    summaries["s0"] = replace(with_column(summaries["s0"], "age", **lie), rows=10**12)
    age = schema_from(PLANNED, summaries).inputs[0]
    assert (age.centre, age.scale) == pytest.approx((60, 10), abs=1.5)


def test_two_sites_whose_scales_are_far_apart_give_no_schema():
    with pytest.raises(InputError, match="'dose' at 's0', 's1' are over 1000 times apart"):
        schema_from(PLANNED, sites(2, unit=1e6))


def test_one_site_cannot_add_a_third_class_unless_it_is_listed():
    summaries = sites()
    label = replace(summaries["s0"].labels[0], codes=(Code("maybe", 50), Code("no", 50)))
    summaries["s0"] = replace(summaries["s0"], labels=(label,))
    with pytest.raises(InputError, match="only 's0' has 'maybe'"):
        schema_from(PLANNED, summaries)
    listed = replace(PLANNED, classes=("no", "maybe", "yes"))
    assert schema_from(listed, summaries).classes == listed.classes


def test_sites_spell_one_category_alike_in_the_schema():
    summaries = sites(wards=("East", "WEST", "attic"))
    assert schema_from(PLANNED, summaries).inputs[2].categories == ("east", "west")
    assert codes(summaries) == {}


@pytest.mark.parametrize(
    ("odd", "code"),
    [
        ({"unit": 1 / 88.4}, "other_units"),
        ({"unit": 1000}, "other_units"),
        ({"wards": ("E", "W", "attic")}, "other_codes"),
        ({"inverted": True}, "inverted_label"),
    ],
)
@pytest.mark.parametrize("count", [3, 5])
def test_only_the_site_that_differs_is_named(count, odd, code):
    assert codes(sites(count, **odd)) == {"s0": [code]}


@pytest.mark.parametrize("classes", [("N", "Y"), ("no", "Y"), None])
def test_a_site_whose_label_has_other_codes_is_named(classes):
    own = table(0)
    own = replace(own, labels=(replace(own.labels[0], categories=classes),))
    (code,) = codes(sites() | {"s0": summarize(own, 10)})["s0"]
    assert code == ("other_codes" if classes else "other_type")
    assert set(codes(sites() | {"s0": summarize(own, 10)})) == {"s0"}


def test_an_inverted_outcome_that_is_too_rare_for_correlations_is_named():
    tables = {f"s{n}": table(n) for n in range(4)}
    for site, each in tables.items():
        each.labels[0].values[:] = (np.arange(300) < 6) != (site == "s0")
    assert codes({site: summarize(each, 10) for site, each in tables.items()}) == {
        "s0": ["inverted_label"]
    }


def test_of_two_opposed_sites_both_are_named_unless_one_has_other_codes_too():
    healthy = table(9)
    healthy.labels[0].values[:] = 0
    mute = dict.fromkeys(("controls", "donors"), summarize(healthy, 10))
    both = {"s0": ["inverted_label"], "s1": ["inverted_label"]}
    assert codes(sites(2, inverted=True) | mute) == both
    recoded = sites(2, inverted=True, wards=("E", "W", "attic")) | mute
    assert codes(recoded) == {"s0": ["other_codes", "inverted_label"]}


@pytest.mark.parametrize("signal", [0, 0.2, 1])
def test_honest_sites_are_not_named(signal):
    rows = np.random.default_rng(0).integers(20, 400, 30)
    summaries = {
        f"s{n}": summarize(table(n, size, signal=signal), 10) for n, size in enumerate(rows)
    }
    assert codes(summaries) == {}


_NUMBERS = st.floats(-1e99, 1e99)
_TEXTS = st.sampled_from(["0", "1", "1.0", "-0", "1e50", "east", "EAST", "no", "yes", "."])
_LIES = st.fixed_dictionaries(
    {},
    optional={
        "numeric": st.booleans(),
        "flag": st.booleans(),
        "gaps": st.integers(0, 300),
        "codes": st.lists(st.builds(Code, _TEXTS, st.none() | st.integers(0, 150)), max_size=3).map(
            tuple
        ),
        "moments": st.none()
        | st.builds(Moments, _NUMBERS, _NUMBERS.map(abs), _NUMBERS, _NUMBERS, _NUMBERS),
        "associations": st.lists(
            st.builds(Association, st.just("") | _TEXTS, _TEXTS, st.floats(-1, 1)), max_size=3
        ).map(tuple),
    },
)
HONEST = sites()


@settings(deadline=None, max_examples=300)
@given(st.sampled_from(PLANNED.inputs), _LIES, st.sampled_from([300, 2**64 - 1]))
def test_no_accepted_lie_stops_the_schema_or_gets_an_honest_site_named(name, lie, rows):
    lying = replace(with_column(HONEST["s0"], name, **lie), rows=rows)
    try:
        require_plausible(lying, PLANNED)
    except InputError:
        reject()
    summaries = HONEST | {"s0": lying}
    assert set(codes(summaries)) <= {"s0"}
    age = schema_from(PLANNED, summaries).inputs[0]
    assert (age.centre, age.scale) == pytest.approx((60, 10), abs=1.5)


def test_messages_carry_a_plan_and_a_summary_whole():
    plan = replace(PLANNED, missing={"age": ("-999",)}, kind="classes", positive="yes")
    assert PLAN.decode(PLAN.encode(plan)) == plan
    assert SUMMARY.decode(SUMMARY.encode(summary := sites()["s0"])) == summary


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "other"}, "of other columns"),
        ({"gaps": 301}, "more rows than"),
        ({"moments": Moments(np.nan, 1, 0, 0, 0)}, "not finite"),
        ({"moments": Moments(0, -1, 0, 0, 0)}, "below 0"),
        ({"codes": (Code("x", 10),)}, "text among its numbers"),
        ({"codes": (Code("1 ", 10),)}, "single spaces"),
        ({"codes": (Code("1", 10), Code("1", 10))}, "repeated"),
        ({"codes": tuple(Code(str(n), None) for n in range(2001))}, "at most 2000"),
        ({"associations": (Association("", "yes", np.inf),)}, "correlation"),
    ],
)
def test_an_impossible_summary_is_refused_with_the_cause(changes, message):
    summary = sites()["s0"]
    require_plausible(summary, PLANNED)
    inputs = (replace(summary.inputs[0], **changes), *summary.inputs[1:])
    with pytest.raises(InputError, match=message):
        require_plausible(replace(summary, inputs=inputs), PLANNED)
