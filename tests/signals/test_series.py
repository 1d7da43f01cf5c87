import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rnnlm_cli.errors import InputError
from rnnlm_cli.events import Watcher
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.signals.series_file import read_series
from rnnlm_cli.storage.files import read_facts
from tests.tools import CASES, same_weights, write

DATES = pd.date_range("1961-01-01", periods=120, freq="MS")
VALUES = (900 + 9 * np.arange(120) + 60 * np.sin(np.arange(120) * np.pi / 6)).round(2)


def sheet(date="%Y-%m-%d", number="{}".format, separator=",", head="Date,Price\n", values=VALUES):
    rows = [f"{d:{date}}{separator}{number(v)}\n" for d, v in zip(DATES, values, strict=False)]
    return [head.replace(",", separator), *rows]


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def read(lines, columns=(), decimal="auto", rows="auto"):
    path = write("s.csv", "".join(lines))
    with warnings.catch_warnings(record=True, action="always") as caught:
        series = read_series(path, list(columns), decimal, rows, Reading(), Watcher())
    return series, " ".join(str(warning.message) for warning in caught)


SAVED = {
    "quoted": sheet(head='\ufeff"Date","Price"\r\n', number='"{:,}"'.format),
    "german": sheet("%d.%m.%Y", german, ";"),
    "tabs": sheet("%B %Y", "${:,}".format, "\t"),
    "title": ["House prices, monthly\n", ",\n", *sheet("%m/%d/%Y"), "\n", "Source: the office\n"],
    "day first": sheet("%d/%m/%Y"),
    "spreadsheet": [row + ",\n" for row in sheet("%b-%y")],
    "chinese": sheet("%Y年%m月"),
    "newest first": sheet("%Y%m")[:1] + sheet("%Y%m")[:0:-1],
    "units and total": [*sheet()[:1], "-,(USD)\n", *sheet()[1:], "Total,172260\n"],
    "numbered title": ["Report,2024\n", *sheet(), "\n", "1) provisional\n"],
    "split date": sheet("%Y,%b", head="Year,Month,Price\n"),
    "time zone": sheet("%Y-%m-%d 00:00:00+01:00"),
    "unknown heading": sheet("%m.%Y", head="Zeit,Price\n", separator=";"),
    "indexed": [f"{n - 1 if n else ''},{row}" for n, row in enumerate(sheet("%Y-%m"))],
    "short rows": ["House prices\n", *sheet(), "Source: the office\n"],
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_equals_the_clean_one(name):
    series, warnings = read(SAVED[name])
    assert (series.columns, series.calendar.label(1), warnings) == (["Price"], "1971-01-01", "")
    np.testing.assert_array_equal(series.values[:, 0], VALUES)


@pytest.mark.parametrize(
    "frequency, season",
    [("D", 7), ("B", 5), ("W", 52), ("h", 24), ("ME", 12), ("QS", 4), ("YS", 1)],
)
def test_calendars_continue(frequency, season):
    dates = pd.date_range("1990-01-03", periods=43, freq=frequency)
    series, warnings = read(["when,x\n", *(f"{date},{n}\n" for n, date in enumerate(dates[:40]))])
    assert pd.Timestamp(series.calendar.label(3)) == dates[-1]
    assert (series.calendar.season, warnings) == (season, "")


@pytest.mark.parametrize("units", [",$,-", ",(USD),(shares)", ",%,", ",[kg],n/a"])
def test_a_row_of_units_is_not_the_header(units):
    text = (CASES / "units_row.csv").read_text().replace(",$,-", units)
    series, _ = read([text], ["Price"])
    assert series.columns == ["Price"] and series.values[0, 0] == 1200


def test_skipped_dates_and_empty_cells_warn():
    lines = sheet()
    lines[9] = "1961-09-01,\n"
    del lines[4]
    series, warnings = read(lines)
    assert "1961-04-01" in warnings and "row 9" in warnings
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [3, 8]


@pytest.mark.parametrize(
    "lines, cause",
    [
        ([*sheet()[:7], "1961-07-01,abc\n", *sheet()[8:]], "row 8: 'abc'"),
        ([*sheet()[:1], "1961-01-01,abc\n", *sheet()[2:]], "row 2: 'abc'"),
        ([*sheet()[:7], "1961-17-45,5\n", *sheet()[8:]], "row 8.*not a date"),
        (sheet() + sheet()[-1:], "row 122.*twice"),
        ([*sheet("%b %Y"), "Jan 1971,oops\n"], "row 122: 'oops'"),
        (sheet(number="{:,}".format), "more cells than headings"),
        ([*sheet(), '"1971-01-01,5\n'], "line 122: broken CSV"),
        ([*sheet()[:25], *(f"x{n},5\n" for n in range(60)), sheet()[-1]], "have no date"),
        (sheet()[:9], "too short"),
        (sheet(number=lambda v: german(int(v)), separator=";"), "--decimal"),
        (["a,b\n", "x,y\n"], "no column of numbers"),
        ([], "empty"),
    ],
)
def test_faults_are_named(lines, cause):
    with pytest.raises(InputError, match=cause):
        read(lines)


def labelled(labels, head="when"):
    """The values count the labels, so a series in the right order is 0, 1, 2..."""
    return [f"{head},x\n", *(f"{label},{n}\n" for n, label in enumerate(labels))]


def upside_down(lines):
    return lines[:1] + lines[:0:-1]


WEEKS = [(year, week) for year in (23, 24) for week in range(1, 53)]
LABELLED = {
    "one year": labelled(f"wk{week} FY24" for week in range(1, 53)),
    "year last": labelled(f"wk{week} FY{year}" for year, week in WEEKS),
    "year first": labelled(f"FY20{year} wk{week}" for year, week in WEEKS),
    "no year": labelled(f"week {week}" for _, week in WEEKS[30:90]),
    "two columns": labelled((f"20{year},{week}" for year, week in WEEKS[30:90]), "Year,Week"),
    "months": labelled(f"{date:%B}" for date in DATES[5:50]),
    "seconds": labelled((n / 4 - 2 for n in range(40)), "t"),
    "ids": labelled((n * n for n in range(40)), "id"),
}


@pytest.mark.parametrize("name", LABELLED)
def test_times_that_are_not_dates_give_the_order(name):
    for lines in (LABELLED[name], upside_down(LABELLED[name])):
        series, warnings = read(lines)
        assert (series.values.tolist(), warnings) == ([[n] for n in range(len(lines) - 1)], "")


def test_a_skipped_count_is_a_gap():
    series, _ = read(labelled(f"wk{week}" for week in range(1, 53) if week != 9))
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [8]


def days(count, frequency="D", start="2021-01-01"):
    return [f"{date:%Y-%m-%d}" for date in pd.date_range(start, periods=count, freq=frequency)]


UNCLEAR = {
    "years fall, weeks rise": labelled(f"wk{w} FY{y}" for y, w in WEEKS[52:] + WEEKS[:52]),
    "sorted as text": labelled(sorted(f"wk{week}" for week in range(1, 53))),
    "years, then days": labelled(days(40, "YS", "1980") + days(20)),
    "years, then many days": labelled(days(10, "YS", "2010") + days(400)),
    "months, then two days": labelled(days(60, "MS", "2016") + days(2)),
    "growing gaps": labelled((n * n for n in range(40)), "t"),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_an_unclear_order_or_step_is_refused_until_the_user_says(name):
    lines = UNCLEAR[name]
    with pytest.raises(InputError, match="--rows oldest-first"):
        read(lines)
    for series, _ in (
        read(lines, rows="oldest-first"),
        read(upside_down(lines), rows="newest-first"),
    ):
        assert series.values.tolist() == [[n] for n in range(len(lines) - 1)]
        assert series.calendar.label(1) == str(len(lines))


def test_a_clock_that_wavers_and_a_holiday_leave_the_steps_even():
    seconds = 60 * np.arange(200) + np.random.default_rng(0).integers(-3, 4, 200)
    weeks = days(60, "7D")
    weeks[51] = "2021-12-23"
    for times in (pd.to_datetime(seconds, unit="s", origin="2021-01-01 08:00"), weeks):
        assert read(labelled(times))[0].values[:, 0].tolist() == list(range(len(times)))


@pytest.mark.parametrize(
    "row, value",
    [
        ("{},1.{:03}", 1), ("{};1,{:03}", 1), ('{},"$1,{:03}"', 1000), ("{};1.{:03}", None),
        ('{},"1,{:03}"', None), ("{}\t1.{:03}", 1), ("1,{1:03}", None), ("1.{1:03}", 1),
        ("1.1.20{1:02}\t1.{1:03}", None),
    ],
)  # fmt: skip
def test_a_mark_before_three_digits_is_never_guessed(row, value):
    lines = [row.format(date, n) + "\n" for n, date in enumerate(days(40))]
    if value:
        assert read(lines)[0].values[0, 0] == value
        return
    if row.startswith("1,"):
        lines.insert(0, "x\n")
    with pytest.raises(InputError, match="--decimal"):
        read(lines)
    assert {read(lines, decimal=mark)[0].values[0, 0] for mark in ".,"} == {1, 1000}


def walk_table(gaps):
    """One random walk with steps of deviation 1, in a column for each of the `gaps`."""
    walk = np.random.default_rng(0).normal(size=len(gaps)).cumsum()
    walk -= walk.mean()
    table = pd.DataFrame(np.where(gaps, np.nan, walk[:, None]), days(len(gaps)))
    return write("walk.csv", table.add_prefix("c").to_csv(index_label="date")), walk


@pytest.mark.parametrize("columns, empty", [(1, 0.73), (2, 0.5)])
def test_errors_and_intervals_rest_on_real_values_only(cli, columns, empty):
    gaps = np.random.default_rng(1).random((6000, columns)) < empty
    gaps[[0, -1]] = False
    table, walk = walk_table(gaps)
    summary = cli("series", "train", table, "--epochs", 0.5, "--hidden", 8, "--json").json
    real_changes = np.diff(np.where(gaps[:, 0], np.nan, walk))[-900:]
    assert summary["columns"]["c0"]["naive_mae"] == pytest.approx(np.nanmean(abs(real_changes)))
    assert summary["mae"] > 0.95 * summary["naive_mae"]  # nothing predicts a random walk
    assert summary["interval_coverage"] == pytest.approx(0.9, abs=0.07)
    made = cli("series", "forecast", "--steps", 1, "--json").json
    assert np.subtract(made["upper"], made["values"]) == pytest.approx(1.64, abs=0.3)


def test_a_rarer_column_is_continued_from_its_own_latest_value(cli):
    rows = [f"{date},{n - 9},{'' if n % 3 else n - 9}\n" for n, date in enumerate(days(120))]
    summary = cli("series", "train", write("s.csv", "".join(rows)), "--epochs", 80, "--json").json
    assert summary["columns"]["column 3"]["mae"] is None
    made = cli("series", "forecast", "--steps", 1, "--json").json
    assert made["values"][0] == pytest.approx([111, 111], abs=0.4)


def test_a_column_that_stops_early_is_refused_and_can_be_trained_alone(cli):
    gaps = np.zeros((100, 2), bool)
    gaps[60:, 1] = True
    command = ["series", "train", walk_table(gaps)[0], "--epochs", 1]
    assert "--column" in cli(*command, status=2).err
    cli(*command, "--column", "c1")


def test_a_forecast_never_replaces_its_series_and_the_run_holds_no_path_to_itself(cli, tmp_path):
    cli("series", "train", write("s.csv", "".join(sheet())), "--epochs", 1, "--out", tmp_path / "r")
    assert str(tmp_path / "r") not in Path("r/run.json").read_text()
    cli("series", "forecast", "-m", "r", "--out", "s.csv", status=2)
    cli("series", "forecast", "-m", "r", "--out", Path("s.csv").rename("moved.csv"), status=2)
    assert Path("moved.csv").read_text() == "".join(sheet())


def test_columns_are_all_numeric_ones_or_those_named():
    lines = ["Jahr,Town,A,B\n", *(f"{1900 + n},Bath,{n},{2 * n}\n" for n in range(40))]
    assert read(lines)[0].columns == ["A", "B"] and read(lines)[0].calendar.label(1) == "1940-01-01"
    assert read(lines, ["b"])[0].values[-1].tolist() == [78]
    with pytest.raises(InputError, match="Jahr, Town, A, B"):
        read(lines, ["C"])


def test_a_trending_seasonal_series_is_learnt_and_continued(cli):
    summary = cli(
        "series", "train", write("s.csv", "".join(sheet())), "--epochs", 40, "--json"
    ).json
    changes = np.diff(VALUES)[-18:]
    assert summary["naive_mae"] == pytest.approx(np.abs(changes).mean())
    assert summary["drift_mae"] == pytest.approx(
        np.abs(changes - np.diff(VALUES[:84]).mean()).mean()
    )
    assert summary["seasonal_naive_mae"] == pytest.approx(108)
    assert summary["mae"] < summary["drift_mae"] / 2
    made = cli("series", "forecast", "--steps", 6, "--json").json
    assert made["values"] == pytest.approx(VALUES[-12:-6] + 108, rel=0.03)
    assert (np.diff([made[key] for key in ("lower", "values", "upper")], axis=0) > 0).all()
    rows = list(csv.DictReader(cli("series", "forecast", "--steps", 100).out.splitlines()))
    assert (len(rows), rows[0]["date"]) == (100, "1971-01-01")


def test_the_latest_part_steers_nothing_and_a_loss_is_admitted(cli):
    flat_end = np.concatenate([VALUES[:102], np.full(18, VALUES[101])])
    for name, values in [("a", VALUES), ("b", flat_end)]:
        table = write("s.csv", "".join(sheet(values=values)))
        result = cli("series", "train", table, "--out", name, "--epochs", 5)
    assert same_weights("a", "b") and "loses to: naive" in result.err
    assert len({str(read_facts(Path(run, "series.safetensors"))["framing"]) for run in "ab"}) == 1


def test_runs_of_the_wrong_kind_are_explained(cli, own_run):
    cli("series", "train", write("s.csv", "".join(sheet())), "--epochs", 1)
    assert "runs/own" in cli("eval").err
    assert "'series'" in cli("sample", "-m", "runs/s", status=2).err
    assert "rnnlm series train" in cli("series", "forecast", "-m", own_run, status=2).err
    assert "rnnlm images train" in cli("images", "classify", "s.csv", status=2).err


@pytest.mark.parametrize(
    "name", ["airline-passengers", "case_shiller_national_month", "monthly-sunspots"]
)
def test_real_series_beat_naive_and_drift(cli, shared, name):
    summary = cli("series", "train", shared / "series" / f"{name}.csv", "--json").json
    assert summary["mae"] < min(summary["naive_mae"], summary["drift_mae"])
