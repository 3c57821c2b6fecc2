import datetime as dt
import json
import pickle
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

DAY, NOON, EPOCH = dt.datetime(2020, 1, 31), dt.datetime(2020, 1, 31, 12), dt.datetime(1970, 1, 1)
FEB_1, FEB_13 = dt.datetime(2020, 2, 1), dt.datetime(2020, 2, 13)
IN_PARIS = dt.datetime(2020, 1, 31, 13, tzinfo=ZoneInfo("Europe/Paris"))


def from_csv(cells, schema=None):
    Path("a.csv").write_text("id,t\n" + "".join(f"{n},{cell or ''}\n" for n, cell in enumerate(cells)))
    return fl.from_csv("a.csv", schema=schema)


def from_jsonl(cells, schema=None):
    Path("a.jsonl").write_text("".join(json.dumps({"id": n, "t": cell}) + "\n" for n, cell in enumerate(cells)))
    return fl.from_jsonl("a.jsonl", schema)


def from_parquet(cells, schema=None, **options):
    pq.write_table(pa.table({"t": cells}), "a.parquet", **{"row_group_size": 1} | options)
    return fl.from_parquet("a.parquet", schema)


def from_arrow(cells, schema=None):
    return fl.from_arrays(pa.table({"t": cells}), schema)


def from_pandas(cells, schema=None):
    return fl.from_arrays(pd.DataFrame({"t": cells}), schema)


def from_lists(cells, schema=None):
    return fl.from_arrays({"t": cells}, schema)


def from_generator(cells, schema=None):
    return fl.from_generator(lambda: ({"t": cell} for cell in cells), schema)


def from_sequence(cells, schema=None):
    return fl.from_sequence(list(cells), "t", schema)


def from_source(cells, schema):
    methods = {"__len__": lambda _: len(cells), "take": lambda _, at, __: {"t": [cells[n] for n in at]}}
    return fl.from_source(type("Cells", (fl.Source,), {"schema": schema, **methods})())


def sound(dataset):
    faults = []
    return column(dataset.skip_errors(report=faults.append), "t"), list(map(str, faults))


TABLES = [from_csv, from_jsonl, from_parquet, from_arrow, from_pandas, from_lists]
of_arrow = pytest.mark.parametrize("source", [from_parquet, from_arrow])


@pytest.mark.parametrize("source", TABLES)
def test_text_stays_text_unless_it_is_asked_for(source):
    assert column(source(["2020-01-31"]), "t") == ["2020-01-31"]
    dataset = source(["01/02/2020", None, "soon", "13/02/2020"], "t: datetime")
    values, (missing, wrong) = sound(pickle.loads(pickle.dumps(dataset)))
    assert str(dataset.schema["t"]) == "datetime" and values == [FEB_1, FEB_13]
    assert "row 1" in missing and "schema=\"t: datetime = '1970-01-01'\"" in missing
    assert "row 2" in wrong and "found 'soon'" in wrong
    assert column(source(["NaT", None, "2020-02-01"], "t: datetime = 2020-01-31"), "t") == [DAY, DAY, FEB_1]


@pytest.mark.parametrize("source", TABLES)
def test_an_open_order_of_day_and_month_is_refused_at_once(source):
    with pytest.raises(
        fl.DataError, match=r"""row 1.*'t': found '01/02/2020'.*\n.*schema='t: datetime @ "%d/%m/%Y"'"""
    ):
        source(["01/01/2020", "01/02/2020"], "t: datetime")


@pytest.mark.parametrize("source", [*TABLES, from_generator, from_sequence, from_source])
def test_a_format_is_not_part_of_the_result(source):
    for cells, format in ((["01/02/2020"], "%d/%m/%Y"), ([1580515200_000], "ms")):
        dataset = source(cells, f't: datetime @ "{format}"')
        assert (str(dataset.schema["t"]), column(dataset, "t")) == ("datetime", [FEB_1])
    assert "needs its unit" in str(until_error(source([1580515200], "t: datetime"))[1])


@pytest.mark.parametrize("source", [from_jsonl, from_parquet, from_arrow, from_lists])
def test_lists_of_spelled_times(source):
    cells = [["01/02/2020"], [], None, ["2020-01-31", "x"], ["2020-01-31", None], ["13/02/2020", "2020-01-31"]]
    values, faults = sound(source(cells, "t: datetime[?]"))
    assert values == [[FEB_1], [], [FEB_13, DAY]]
    assert all(part in fault for part, fault in zip(["no value", "'x'", "inside a list"], faults, strict=True))
    with pytest.raises(fl.DataError, match=r"row 2.*swapped"):
        source([["2020-01-31"] * 3, [], ["2020-01-31", "01/02/2020"]], "t: datetime[?]")


def test_a_cache_knows_the_format():
    pq.write_table(pa.table({"t": ["01/02/2020"]}), "a.parquet")
    for make in (lambda s: fl.from_parquet("a.parquet", s), lambda s: from_generator(["01/02/2020"], s)):
        found = [make(f't: datetime @ "{each}/%Y"').cache("cache", key=1)[0]["t"] for each in ("%d/%m", "%m/%d")]
        assert found == [FEB_1, dt.datetime(2020, 1, 2)]


@of_arrow
@pytest.mark.parametrize(
    "dtype",
    [pa.date32(), pa.date64(), *(pa.timestamp(u, z) for u in ("s", "ms", "us", "ns") for z in (None, "Asia/Tokyo"))],
    ids=str,
)
def test_arrows_times(source, dtype):
    values, (fault,) = sound(source(pa.array([DAY, None, EPOCH], dtype)))
    assert values == [DAY, EPOCH] and "row 1, 't': expected datetime, found no value" in fault
    for lists, shape in ((pa.list_(dtype), "[?]"), (pa.list_(dtype, 2), "[2]")):
        dataset = source(pa.array([[DAY, EPOCH], [EPOCH, EPOCH]], lists))
        assert (str(dataset.schema["t"]), column(dataset, "t")) == (f"datetime{shape}", [[DAY, EPOCH], [EPOCH] * 2])
    assert sound(source(pa.array([None, [[DAY]], [[None]]], pa.list_(pa.list_(dtype)))))[0] == [[[DAY]]]


@pytest.mark.parametrize("source", [from_pandas, from_lists, from_generator, from_sequence])
@pytest.mark.parametrize(
    "cells",
    [
        [NOON, DAY],
        [IN_PARIS, DAY.date()],
        [pd.Timestamp(IN_PARIS), np.datetime64("2020-01-31")],
        np.array([NOON, DAY], ">M8[h]"),
        np.array([NOON, DAY], "M8[ns]"),
        pd.Series([NOON, DAY]).dt.tz_localize("UTC").dt.tz_convert("America/Lima"),
        pd.Series([NOON, DAY], dtype="category"),
    ],
)
def test_times_of_python_numpy_and_pandas(source, cells):
    dataset = source(cells.astype("M8[h]") if source is from_pandas and isinstance(cells, np.ndarray) else cells)
    assert (str(dataset.schema), column(dataset, "t")) == ("t: datetime", [NOON, DAY])
    assert dataset.batch(2).head(1)[0]["t"].dtype == "datetime64[us]"


@pytest.mark.parametrize("source", [from_pandas, from_lists, from_generator])
@pytest.mark.parametrize("cells", [[DAY, pd.NaT], [DAY, np.datetime64("NaT")], np.array([DAY, "NaT"], "M8[s]")])
def test_nat_is_missing(source, cells):
    values, (fault,) = sound(source(cells))
    assert values == [DAY] and "1, 't': expected datetime, found" in fault
    assert column(source(cells, "t: datetime = 2020-02-01"), "t") == [DAY, FEB_1]


def test_arrays_of_times():
    days = np.array([[DAY, FEB_1], [FEB_13, DAY]], "M8[D]")
    assert column(from_lists(days), "t") == column(from_lists(list(days)), "t") == [[DAY, FEB_1], [FEB_13, DAY]]
    assert column(from_lists(fl.Ragged(days.ravel(), [0, 1, 4])), "t") == [[DAY], [FEB_1, FEB_13, DAY]]
    days[1, 0] = "NaT"
    with pytest.raises(fl.DataError, match="row 1, 't': expected datetime, found NaT"):
        from_lists(days)


@pytest.mark.parametrize("source", [from_parquet, from_arrow, from_pandas, from_lists, from_generator])
def test_nanoseconds_are_not_cut(source):
    cells = np.array([1000, -1], "M8[ns]")
    values, (fault,) = sound(source(cells))
    assert values == [EPOCH.replace(microsecond=1)] and "59.999999999, which is finer than a microsecond" in fault
    if source is not from_generator:
        assert column(source(cells, "t: text"), "t")[1].endswith("23:59:59.999999999")


def test_a_time_too_far_away_does_not_wrap_around():
    for cells in (np.array([0, 2**60], "M8[s]"), np.array([0, 10**6], "M8[Y]"), pa.array([0, 2**31 - 1], pa.date32())):
        values, (fault,) = sound(from_lists(cells))
        assert values == [EPOCH] and "which it cannot hold" in fault


def test_sparks_timestamps():
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False, "row_group_size": 2}
    assert column(from_parquet([DAY, dt.datetime(9999, 12, 31)], **options), "t") == [DAY, dt.datetime(9999, 12, 31)]
    values, (fault,) = sound(from_parquet(np.array([0, 1], "M8[ns]"), **options))
    assert values == [EPOCH] and "finer than a microsecond" in fault


@of_arrow
def test_times_are_not_numbers(source):
    with pytest.raises(fl.PlanError, match=r"holds times, so it cannot be int64.*Cast"):
        rows(source([DAY], "t: int64"))


@given(st.lists(st.integers(-(10**15) + 1, 10**15 - 1), min_size=1, max_size=5), st.integers(0, 18))
def test_decimals_give_the_nearest_number(digits, scale):
    cells = [Decimal(each).scaleb(-scale) for each in digits]
    dataset = from_arrow(pa.array(cells, pa.decimal128(38, scale)))
    assert dataset.schema["t"].dtype == ("float64" if scale else "int64")
    assert column(dataset, "t") == list(map(float if scale else int, cells))


@of_arrow
@pytest.mark.parametrize(
    ("fits", "too_long"), [("0.30000000000000004", "0.30000000000000001"), (2**63 - 1, 2**63), (-(2**63), 2**64 + 5)]
)
def test_decimals_do_not_lose_digits_unasked(source, fits, too_long):
    cells = pa.array([Decimal(fits), None, Decimal(too_long)])
    values, faults = sound(source(cells))
    assert list(map(str, values)) == [str(fits)] and "no value" in faults[0]
    assert f"row 2, 't': found the decimal {too_long}" in faults[1] and "schema='t: float64'" in faults[1]
    assert column(source(cells, "t: float64 = 0"), "t") == [float(fits), 0, float(too_long)]
    assert column(source(cells, "t: text = none"), "t") == [str(fits), "none", str(too_long)]


@of_arrow
def test_decimals_in_lists_and_of_declared_types(source):
    assert column(source([[Decimal("1.50")], []]), "t") == [[1.5], []]
    values, faults = sound(source(list(map(Decimal, ["2.00", "2.50", "300.00", "0.00"])), "t: uint8"))
    assert values == [2, 0] and "2.50" in faults[0] and "300" in faults[1]


def test_decimals_of_several_scales():
    for name, cell in (("a", "2"), ("b", "2.5")):
        pq.write_table(pa.table({"t": [Decimal(cell)]}), name)
    assert column(fl.from_parquet(["a", "b"]), "t") == [2, 2.5]


@of_arrow
def test_lists_of_nulls(source):
    assert column(source([[], []]), "t") == [[], []]
    assert "float32[?] = nan" in sound(source([[], [None]]))[1][0]
    assert column(source([[None, None], [], None], "t: int8[?] = -1"), "t") == [[-1, -1], [], []]
    assert column(source([[0.5, None]], "t: float32[?] = 0"), "t") == [[0.5, 0]]
    assert column(source([["a", None]], "t: text[?] = ''"), "t") == [["a", ""]]
    assert column(source([[DAY, None]], "t: datetime[?] = 1970-01-01"), "t") == [[DAY, EPOCH]]


def test_a_state_of_version_1_knows_these_columns_as_bytes():
    stored = Path(__file__).parent.parent / "data/stored/0.1.0/times"
    dataset = fl.from_parquet(stored / "times.parquet")
    assert "day: datetime; at: datetime; visits: datetime[?]; price: float64" in str(dataset.schema)
    saved = json.loads((stored / "state.json").read_text())
    rest = dataset.select("n").shuffle(0).iterate(state=saved["state"])
    assert saved["state"]["version"] == 1 and [row["n"] for row in rest] == saved["rest"]


def test_missing_cells_can_be_filled_but_not_wrong_ones():
    source = from_parquet([1.5, None, 1e300], "t: float32", row_group_size=3)._node.source
    chunk = source.filling({"t": 7}).take(np.array([1, 0, 1, 2]), np.zeros(4, np.uint64), {"t"})
    assert chunk.columns["t"].rows() == [7, 1.5, 7] and "row 2" in str(chunk.error)
    assert "Impute" in source.take(np.array([1]), np.zeros(1, np.uint64), {"t"}).error.remedy
    (words,) = from_csv(["a", None])._node.source.cells("t")
    assert words.take(np.array([1, 0]), "none").rows() == ["none", "a"]


def test_times_are_written_and_read_again():
    schema = "t: datetime; list: datetime[?]; grid: datetime[?, ?]"
    records = [{"t": NOON, "list": [DAY] * n, "grid": [[dt.datetime.min] * 2] * (n + 1)} for n in range(3)]
    fl.write_tfrecord("a", records, schema)
    assert (str(fl.from_tfrecord("a").schema), rows(fl.from_tfrecord("a"))) == (schema, records)
    assert fl.from_tfrecord("a", "t: int64")[0]["t"] == NOON.replace(tzinfo=dt.timezone.utc).timestamp() * 1e6
    with pytest.raises(fl.PlanError, match=r"""map Cast\('datetime @ "s"'\)"""):
        fl.from_tfrecord("a", 't: datetime @ "s"')
    fl.write_tfrecord("b", [{"t": 5}, {"t": -(2**63)}])
    with pytest.warns(fl.FeedlineWarning, match="count microseconds"):
        values, (fault,) = sound(fl.from_tfrecord("b", "t: datetime"))
    assert values == [EPOCH.replace(microsecond=5)] and "NaT" in fault


MONTHLY = [f"{month:02}/01/2017" for month in range(1, 13)]


@pytest.mark.parametrize("source", TABLES)
def test_one_odd_date_does_not_settle_a_column_silently(source):
    cells = [*MONTHLY, "17/01/2017", "17/01/2017 10:00", "17/01/2017 11:00"]
    with pytest.warns(fl.FeedlineWarning, match="""'17/01/2017'.*schema='t: datetime @ "day first"'""") as told:
        values = column(source(cells, "t: datetime"), "t")
    assert len(told) == 1 and values == column(source(cells, 't: datetime @ "day first"'), "t")
    assert len(rows(source([f"{day}/01/2017" for day in range(1, 32)], "t: datetime"))) == 31


def test_large_files_keep_enough_dates_to_warn(monkeypatch):
    monkeypatch.setenv("FEEDLINE_MAX_HELD_TEXT_BYTES", "1")
    with pytest.warns(fl.FeedlineWarning, match="'17/01/2017'") as told:
        rows(from_jsonl([*MONTHLY, "17/01/2017"], "t: datetime"))
    assert len(told) == 1
    assert len(rows(from_jsonl([f"{day}/01/2017" for day in range(1, 32)], "t: datetime"))) == 31


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_order_of_day_and_month_between_files(kind):
    def read(*files, schema="t: datetime"):
        for name, cells in zip("ab", files, strict=True):
            getattr(pd.DataFrame({"n": 1, "t": cells}), f"to_{kind}")(f"{name}.{kind}", index=False)
        return column(getattr(fl, f"from_{kind}")(f"*.{kind}", schema=schema), "t")

    long, short = [f"{day}/01/2024" for day in range(1, 32)], [f"01/0{day}/2024" for day in range(1, 10)]
    with pytest.warns(fl.FeedlineWarning, match=r"b\.\w+ tells.*'01/02/2024'.*'13/01/2024' in \S*a\..*concat"):
        assert read(long, short) == read(long, short, schema='t: datetime @ "day first"')
    assert len(read(long, long)) == 62
    with pytest.raises(fl.DataError, match="read the files apart and concat them"):
        read(long, [*short, "01/13/2024"])


def test_both_orders_need_no_format_if_no_date_is_doubtful():
    assert [time.day for time in column(from_lists(["13/01/2020", "01/14/2020"], "t: datetime"), "t")] == [13, 14]


@pytest.mark.parametrize("first", ["2020-01-31 00:00Z", "31 Jan 2020"])
def test_a_span_is_no_zone(first):
    for offset in ("-15:00", "-12:01", "-13", "+1401", "+23:00"):
        values, (fault,) = sound(from_lists([first, f"2020-01-31 14:00{offset}"], "t: datetime"))
        assert values == [DAY] and "outside -12:00 to +14:00" in fault
    cells = [first, "2020-01-31 14:00+14:00", "2020-01-31 00:00-12:00"]
    assert column(from_lists(cells, "t: datetime"), "t") == [DAY, DAY, NOON]


@pytest.mark.parametrize("source", [*TABLES, from_generator])
def test_fractions_of_a_unit_are_rounded(source):
    for unit, cells in (("s", [1580428800.1234567, -0.9999996]), ("ms", [1580428800123.4568, -999.9996])):
        expected = [DAY.replace(microsecond=123457), EPOCH - dt.timedelta(seconds=1)]
        assert column(source(cells, f't: datetime @ "{unit}"'), "t") == expected


@pytest.mark.parametrize("source", [from_parquet, from_arrow, from_pandas, from_lists, from_generator, from_sequence])
def test_a_declared_datetime_rounds_nanoseconds(source):
    cells, expected = np.array([1600, -1, "NaT"], "M8[ns]"), [EPOCH.replace(microsecond=2), EPOCH]
    assert "as datetime with schema= to accept rounding" in sound(source(np.array([0, 1], "M8[ns]")))[1][0]
    assert sound(source(cells, "t: datetime"))[0] == expected
    assert column(source([cells[:2]], "t: datetime[?]"), "t") == [expected]


@pytest.mark.parametrize("other", [b"x", dt.time(1), Decimal("1.5"), [DAY]])
def test_a_clash_of_what_was_bytes_fails_only_if_it_is_read(other):
    for name, cell in (("a", DAY), ("b", other)):
        pq.write_table(pa.table({"x": [1], "t": [cell]}), name)
    dataset = fl.from_parquet(["a", "b"])
    assert str(dataset.schema["t"]) == "bytes" and column(dataset.select("x"), "x") == [1, 1]
    with pytest.raises(fl.DataError, match="another file has another type"):
        rows(dataset)


@pytest.mark.parametrize("source", [from_jsonl, from_parquet, from_arrow, from_pandas, from_lists, from_generator])
def test_a_default_fills_gaps_in_a_list_of_fixed_size(source):
    assert column(source([[1.5, None], None, [None, 2.5]], "t: float64[2] = 7"), "t") == [[1.5, 7], [7, 7], [7, 2.5]]


@pytest.mark.parametrize("source", [from_jsonl, from_parquet])
def test_each_list_with_a_gap_is_bad(source):
    values, faults = sound(source([[1.5, None], [1.5, 2.5], None, [None, 2.5]] * 2, "t: float64[?]"))
    assert values == [[1.5, 2.5]] * 2 and ["inside a list" in fault for fault in faults] == [True, False, True] * 2


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integers_are_read_like_their_digits(unit, dtype):
    limits = np.iinfo(dtype)
    counts = [0, None, limits.min, limits.max, *(n for n in (-1000, 7, 10**12) if limits.min <= n <= limits.max)]
    texts, schema = pa.array(counts, dtype).cast(pa.string()), f't: datetime @ "{unit}"'
    assert sound(from_arrow(pa.array(counts, dtype), schema)) == sound(from_arrow(texts, schema))


@pytest.mark.parametrize("source", [from_pandas, from_lists])
def test_pythons_decimals(source):
    for schema in (None, "t: float64"):
        assert sound(source([None, Decimal("1.5"), Decimal("2.25")], schema))[0] == [1.5, 2.25]
    assert column(source([np.array([Decimal("1.5")]), np.array([], object)]), "t") == [[1.5], []]


def test_numpys_name_for_times():
    assert column(from_lists(["2020-01-31"]).map(fl.Cast("datetime64[us]"), "t"), "t") == [DAY]
    for make in (fl.Cast, fl.ColumnType.parse):
        with pytest.raises(fl.PlanError, match="write 'datetime'"):
            make("datetime64[ns]")
