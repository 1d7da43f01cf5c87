"""What a command writes can be read back by the program that it is meant for."""

import csv
from pathlib import Path

import pytest

from tests.tools import FIXTURES


@pytest.mark.parametrize("out, separator", [("f.csv", ","), ("f.tsv", "\t"), ("f.txt", ",")])
def test_a_forecast_has_the_format_of_its_ending(cli, out, separator):
    command = ["series", "forecast", "-m", FIXTURES / "v2" / "series"]
    made = cli(*command, "--out", out, "--json").json
    with Path(out).open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header[1::3] == made["columns"] and [row[0] for row in rows] == made["dates"]
    assert [float(row[1]) for row in rows] == pytest.approx(made["values"], rel=1e-6)
    assert ".csv" in cli(*command, "--out", "f.xlsx", status=2).err
