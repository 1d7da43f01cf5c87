"""What a terminal shows: no line is too wide, and the words are those that a pipe gets."""

import io
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from rnnlm_cli.commands.app import app
from rnnlm_cli.commands.terminal import TextStream, print_table, say, show, wrap, wrap_message
from tests.tools import CHINESE, ENGLISH, FIXTURES, QUICK, interrupt_at, write

WIDTHS = [60, 80, 120]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="commands stay on one line there")


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        """Without colours, or the progress bars that were drawn over."""
        text = re.sub(r"\x1b\[[\d;]*m", "", self.getvalue())
        return [line.rpartition("\r")[2] for line in text.split("\n")]


@pytest.fixture
def on_terminal(monkeypatch):
    """Calls a function, and returns the lines that it showed on a terminal of that width."""

    def run(width, function, *arguments):
        terminal = Terminal()
        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", str(width))
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            function(*arguments)
        assert max(map(cell_len, terminal.lines())) <= width, terminal.getvalue()
        return terminal.lines()

    return run


def rnnlm(*arguments):
    app(list(map(str, arguments)), prog_name="rnnlm", standalone_mode=False)


def words(lines):
    return sorted(" ".join(lines).split())


@given(st.lists(st.text("ab1,.-/ 老周", min_size=1, max_size=8)), st.integers(20, 60))
def test_wrapping_fills_lines_and_keeps_words_whole(parts, width):
    text = " ".join(parts)
    lines = wrap(text, width, "  ")
    assert " ".join(lines).split() == text.split()
    assert all(cell_len(line.rstrip()) <= width or len(line.split()) == 1 for line in lines)
    assert all(line.startswith("  ") for line in lines[1:])


def test_chinese_breaks_between_characters_but_not_in_a_number_or_before_a_comma():
    text = "老周的茶馆开了228.92天，" * 9
    for width in range(20, 45):
        lines = wrap(text, width)
        assert "".join(lines) == text and max(map(cell_len, lines)) <= width
        assert sum(line.count("228.92") for line in lines) == 9
        assert not any(line.startswith("，") for line in lines)


def test_a_path_that_is_wider_than_the_terminal_stays_whole():
    path = "runs/" + "茶馆" * 20
    assert wrap(f"There is no run at {path} now.", 40) == ["There is no run at", path, "now."]


@posix_only
@pytest.mark.parametrize("width", range(36, 100, 7))
@pytest.mark.parametrize("form", ["Stopped. Continue with: {}", "  {}", "Use `{}`. It goes on."])
def test_a_suggested_command_can_be_copied_at_any_width(form, width):
    command = "rnnlm train --resume --out 'runs/my 茶馆 text' --workers 1 --threads 2"
    lines = wrap_message(form.format(command), width)
    assert max(map(cell_len, lines)) <= width
    copied = re.search("rnnlm[^`]*", "\n".join(lines))[0].replace("\\\n", "")
    assert "\n" not in copied and shlex.split(copied) == shlex.split(command)


def test_a_pipe_gets_long_lines_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    line = "a word " * 30
    say(line, "red")
    show(line)
    assert capsys.readouterr() == (line + "\n", line + "\n")


def test_a_text_that_arrives_in_pieces_is_wrapped_as_a_whole_one_is(on_terminal):
    text = ENGLISH.read_text("utf-8")

    def in_pieces():
        stream = TextStream()
        for start in range(0, len(text), 3):
            stream.write(text[start : start + 3])
        stream.write("\n")

    assert on_terminal(30, in_pieces) == on_terminal(30, show, text)


def test_columns_that_do_not_fit_go_on_below(on_terminal):
    rows = [[name, *(f"{name}{column:03}" for column in range(12))] for name in "abc"]
    lines = on_terminal(40, print_table, rows, "<" + ">" * 12)
    for name, *cells in rows:
        own = [line.split()[1:] for line in lines if line.startswith(f"  {name} ")]
        assert [cell for part in own for cell in part] == cells


@pytest.mark.parametrize(
    "command",
    [
        ["eval", "--fit-on", ENGLISH],
        ["score", ENGLISH],
        ["sample", "--seed", 1, "--count", 5, "--prompt", "the sea " * 20],
        ["sample", "--beam", 2, "--max-tokens", 5, "--prompt", "the sea " * 20],
        ["rescore", "list.tsv", "--reference", "truth.txt", "--tune"],
    ],
    ids=lambda command: command[0],
)
def test_a_terminal_gets_the_same_words_as_a_pipe(cli, own_run, on_terminal, command):
    write("list.tsv", f"u\t-1\t{'the sea ' * 20}\nv\t-2\tthe boat\n")
    write("truth.txt", "u the sea\nv the boat\n")
    piped = cli(*command)
    for width in WIDTHS:
        assert words(on_terminal(width, rnnlm, *command)) == words([piped.out, piped.err])


@posix_only
@pytest.mark.parametrize("corpus, width", [(ENGLISH, 60), (CHINESE, 80)])
def test_training_fits_and_the_commands_that_it_suggests_work(
    cli, on_terminal, monkeypatch, corpus, width
):
    def suggested(lines):
        commands = re.findall(r"rnnlm (.*)", "\n".join(lines).replace("\\\n", ""))
        return [shlex.split(command) for command in commands]

    out = "runs/老周 and a name that is rather long"
    interrupt_at(monkeypatch, 2)
    (resume,) = suggested(on_terminal(width, rnnlm, "train", corpus, *QUICK, "--out", out))
    evaluate, sample = suggested(on_terminal(width, rnnlm, *resume))
    assert cli(*evaluate).out and cli(*sample).out


@pytest.mark.parametrize("width", WIDTHS)
def test_charts_and_tables_fit(own_run, on_terminal, width):
    assert "verdict" in words(on_terminal(width, rnnlm, "gradients", "--length", 5))
    assert on_terminal(width, rnnlm, "series", "forecast", "-m", FIXTURES / "v2" / "series")


def test_runs_gives_the_cell_and_the_size_in_80_columns(cli, on_terminal):
    cells = {"interrupted-grown": "gru", "tables-mixed": "lstm", "ngram": None, "series": "lstm"}
    for name in cells:
        shutil.copytree(FIXTURES / "v2" / name, f"runs/{name}")
    found = {Path(row["run"]).name: row for row in cli("runs", "--json").rows}
    assert {name: row["cell"] for name, row in found.items()} == cells
    assert found["tables-mixed"]["saved_bytes"] == 12_752  # as its own summary says
    piped = cli("runs").out.splitlines()
    assert max(map(cell_len, piped)) <= 80
    for lines in [piped, *(on_terminal(width, rnnlm, "runs") for width in WIDTHS)]:
        assert {"cell", "size", "gru", "n-gram", "12.8", "7.429"} <= set(words(lines))
    assert "harbour.en.txt" in words(on_terminal(120, rnnlm, "runs"))


def test_runs_lists_a_run_whose_settings_are_lost(cli, own_run):
    (own_run / "config.toml").unlink()
    assert cli("runs", "--json").json["cell"] is None
