"""Times as text, against Python's strftime and strptime."""

import datetime as dt
import re

import pandas as pd
import pytest
from helpers import column, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

DAY, NOON = dt.datetime(2020, 1, 31), dt.datetime(2020, 1, 31, 12)
EPOCH = dt.datetime(1970, 1, 1)


def declared(cells, format=None):
    return fl.from_arrays({"t": cells}, {"t": fl.ColumnType("datetime", format=format)})


def read(cells, format=None):
    return column(declared(cells, format), "t")


SPELLINGS = {
    DAY: "2020-01-31|2020/1/31|2020.01.31|2020. 01. 31.|2020年1月31日|20200131|31/01/2020|1/31/2020|31.1.2020"
    "|31. 1. 2020|31-01-2020|31 Jan 2020|31-JAN-2020|31jan2020|31st of January, 2020|January 31st, 2020|Jan. 31, 2020"
    "|2020-Jan-31|Friday, January 31, 2020|2020-01-31Z|1/31/2020 12:00 AM|2020-01-30 24:00| 2020-01-31 |2020-01-31T00",
    NOON: "2020-01-31T12:00:00Z|2020-01-31t12:00z|2020-01-31 13:00:00+01|2020-01-31T06:30-0530|2020-01-31 12:00:00 UTC"
    "|20200131T120000Z|20200131120000|202001311200|20200131_120000|1/31/2020 12:00:00 pm|Jan 31, 2020, 12:00\u202fPM"
    "|January 31, 2020 at 12 p.m.|Fri, 31 Jan 2020 12:00:00 GMT|Fri Jan 31 12:00:00 2020|31JAN2020:12:00:00"
    "|Fri Jan 31 13:00:00 +0100 2020|31/Jan/2020:13:00:00 +0100|2020-01-31 13:00:00 +0100 CET|2020-01-31_12:00"
    "|Fri Jan 31 2020 13:00:00 GMT+0100 (Central European Time)|2020-01-31T12:00:00.000000000|2020-02-01T01:00+13:00",
    NOON.replace(microsecond=250_000): "2020-01-31 12:00:00,25|2020-01-31T12:00:00.2500000Z",
    DAY.replace(day=1): "2020-01|2020/1|01/2020|Jan 2020|JANUARY-2020|2020 Jan|1/1/2020",
    dt.datetime(2020, 9, 5): "5 Sept 2020|sep 5 2020",
}


@pytest.mark.parametrize(("cell", "time"), [(c, time) for time, cells in SPELLINGS.items() for c in cells.split("|")])
def test_a_spelling(cell, time):
    assert read([cell]) == [time]
    assert read(["31 Jan 2020", cell]) == [DAY, time]  # Arrow's parser does not get this column.


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *((cell, "no calendar or clock") for cell in ("2021-02-29", "31/04/2020", "13/13/2020", "2020-13-01")),
        *((f"2020-01-31 {time}", "no calendar or clock") for time in ("24:01", "1:60", "23:59:60", "13:00 AM")),
        ("0000-01-01", "no calendar or clock"),
        ("2020-01-31T12:00:00.0000001", "finer than a microsecond"),
        ("1580428800", "needs its unit: schema='t: datetime @ \"s\"'"),
        ("2020", "needs its unit"),
        ("31012020", "needs its unit"),
        ("31/01/20", "two digits"),
        ("2020-01-31 12:00 CST", "several meanings"),
        *((cell, "Mend the value") for cell in ("12:00", "31 Janet 2020", "2020-01-31 x", "2020-01-31\n2020-02-01")),
        *((cell, "declare a default") for cell in ("", "NaT", "N/A", None)),
    ],
)
def test_a_cell_that_is_no_time_fails_in_its_row(cell, message):
    before, error = until_error(declared(["2020-01-31", cell]))
    assert before == [{"t": DAY}] and str(error).startswith("row 1, 't': expected datetime") and message in str(error)


times = st.datetimes(dt.datetime(1000, 1, 2), dt.datetime(9999, 12, 30))
zones = st.integers(-12 * 60, 14 * 60).map(lambda minutes: dt.timezone(dt.timedelta(minutes=minutes)))
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%A, %B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]
CLOCKS = ["", " %H:%M", "T%H:%M:%S.%f", " %I:%M:%S %p", " %H:%M:%S%z"]
ONLY_STATED = ["%y%m%d", "%d%m%Y%H%M", "%Y-%j", "%m/%d/%y %I%p", "%Hh%M (%d %b %y)", "%Y", "%Y%m", "100%% %Y-%m-%d"]


def like_strptime(cells, format):
    found = [dt.datetime.strptime(cell, format) for cell in cells]
    return [time.replace(tzinfo=None) - (time.utcoffset() or dt.timedelta()) for time in found]


@given(st.lists(times, max_size=5), zones, st.sampled_from(DATES), st.sampled_from(CLOCKS), st.booleans())
def test_a_column_is_read_as_strptime_would_with_its_format(values, zone, date, clock, is_stated):
    cells = [time.replace(tzinfo=zone).strftime(date + clock) for time in [*values, DAY]]
    assert read(cells, date + clock if is_stated else None) == like_strptime(cells, date + clock)
    assert read(cells, date) == like_strptime(cells, date + clock)


@given(st.lists(times, min_size=1, max_size=5), st.sampled_from(ONLY_STATED))
def test_other_formats(values, format):
    cells = [time.strftime(format) for time in values]
    assert read(cells, format) == like_strptime(cells, format)


@given(st.lists(times, min_size=1, max_size=5))
def test_numbers_with_a_unit(values):
    counts = [(time - EPOCH) // dt.timedelta(microseconds=1) for time in values]
    assert read(counts, "us") == read([f"{count}000" for count in counts], "ns") == values
    for unit, places in (("s", 6), ("ms", 3)):
        cells = [f"{'-' * (n < 0)}{abs(n) // 10**places}.{abs(n) % 10**places:0{places}}" for n in counts]
        assert read(cells, unit) == values


def test_numbers_are_neither_cut_nor_taken_for_another_unit():
    assert read(pd.Series([1580428800.0, 1580428800.25]), "s") == [DAY, DAY.replace(microsecond=250_000)]
    assert read(pd.Series([20200131])) == read(pd.Series([20200131.0])) == [DAY]
    assert "finer than a microsecond" in str(until_error(declared([1580428800_000_000_001], "ns"))[1])
    for count in (1580428800_000, 10**40):
        assert "outside the years 1 to 9999" in str(until_error(declared([count], "s"))[1])


def test_one_date_settles_the_order_of_day_and_month():
    assert read(["01/02/2020", "13/02/2020 10:00"])[0] == dt.datetime(2020, 2, 1)
    assert read(["01/02/2020", "2/13/2020", "2020-03-04"])[::2] == [dt.datetime(2020, 1, 2), dt.datetime(2020, 3, 4)]
    assert read(["1.2.2020", "2020-03-04"], "day first") == [dt.datetime(2020, 2, 1), dt.datetime(2020, 3, 4)]


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (["2020-02-13", "02/02/2020"], "no other date tells"),
        (["31/02/2020", "13/02/2020 junk"], "no other date tells"),
        (["13-02-2020", "14-02-2020"], "no other date tells"),
        (["13/02/2020", "02/14/2020"], "both '13/02/2020' and '02/14/2020'"),
    ],
)
def test_day_and_month_are_never_guessed(others, message):
    with pytest.raises(fl.DataError, match=f"row 2, 't': found '01/02/2020'.*swapped.*{message}"):
        declared([*others, "01/02/2020"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.2.2020", "1.2.2020 9:30"], [dt.datetime(2020, 2, 1), dt.datetime(2020, 1, 2)]),
        (["Sat 01/02/2020 1:00 PM"], [dt.datetime(2020, 2, 1, 13), dt.datetime(2020, 1, 2, 13)]),
        (["1/2/20", "1/31/20 9:30"], [dt.datetime(2020, 1, 2)]),
        (["01-Feb-69", "02-Feb-69"], [dt.datetime(1969, 2, 1)]),
        (["43861.6041666667", "43862"], [dt.datetime(2020, 1, 31, 14, 30)]),
        (["Feb 1, 68"], [dt.datetime(2068, 2, 1)]),
    ],
)
def test_each_schema_in_the_remedy_reads_the_column(cells, expected):
    with pytest.raises(fl.DataError) as caught:
        read(cells)
    schemas = re.findall(r"schema='(.*?)'", caught.value.remedy)
    assert [column(fl.from_arrays({"t": cells}, schema), "t")[0] for schema in schemas] == expected


def test_the_notation():
    schema = fl.Schema("""a: DateTime @ '%d;%m;%Y %H:%M' = 2020-01-31 13:00+01; b: datetime[2] = "20200131" """)
    assert str(schema) == """a: datetime @ "%d;%m;%Y %H:%M" = '2020-01-31T12:00:00Z'; b: datetime[2] = '2020-01-31'"""
    assert fl.Schema(str(schema)) == schema and schema["b"] == fl.ColumnType("datetime", (2,), default=DAY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date", "Did you mean 'datetime'"),
        ("datetime @ %d/%m/%Y", "goes in quotes"),
        ('int64 @ "%Y"', "Only datetime has a format"),
        ("datetime @ 16000", "nothing else follows"),
        ("datetime[?, ?] @ mask", "cannot be mask"),
        ('datetime @ "dd/mm/yyyy"', "has no year"),
        ('datetime @ "%d/%M/%Y"', "%d without %m"),
        ('datetime @ "%Y-%m-%d %H:%m"', "one part twice"),
        ('datetime @ "%Y-%m-%d %I:%M"', "%I without %p"),
        ('datetime @ "%s"', "their unit"),
        ("datetime = 01/02/2020", "does not fit"),
        ("datetime = 0", "does not fit"),
        ("datetime = NaT", "does not fit"),
    ],
)
def test_a_type_that_cannot_work(text, message):
    with pytest.raises(fl.PlanError, match=message):
        fl.ColumnType.parse(text)
