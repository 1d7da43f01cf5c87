"""`rnnlm score`"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.config import Given, Mixing, Reading, Running
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import harmless

if TYPE_CHECKING:
    from rnnlm_cli.inference.score import LineScorer, ScoredLine

_LINES_AT_ONCE = 4096


@flags.command(Mixing, Reading, Running)
def score(
    given: Given,
    display: Display,
    text: flags.Texts = None,
    model: flags.Model = None,
    per_token: bool = Option(False, "--per-token", help="One row for each token."),
    per_word: bool = Option(False, "--per-word", help="One row for each word."),
    context: bool = Option(False, "--context", help="Read each line after those above it."),
    as_json: flags.Json = False,
) -> None:
    """Score every line of a text, as tab-separated rows in the same order."""
    from rnnlm_cli.inference.score import LineScorer, token_rows, word_rows
    from rnnlm_cli.models.loading import load_mixed, model_path, text_or_held_out

    if per_token and per_word:
        raise InputError("--per-token and --per-word are two different tables. Choose one.")
    path = model_path(model, display)
    files, reading = text_or_held_out(text, given, path, display)
    loaded = load_mixed(path, given, display)
    detail = token_rows if per_token else word_rows if per_word else None
    scorer = LineScorer(loaded, context=context, entropy=per_token)
    for number, line in enumerate(_scored(scorer, files, reading), 1):
        totals = line.totals() | {"text": line.text}
        parts = detail(line, loaded.tokenizer) if detail else None
        if as_json:
            print_json(
                totals | ({"per_token" if per_token else "per_word": parts} if parts else {})
            )
            continue
        rows = [{"sentence_id": number} | part for part in parts] if parts else [totals]
        if number == 1:
            print(*rows[0], sep="\t")
        for row in rows:
            print("\t".join(map(_cell, row.values())))


def _scored(scorer: "LineScorer", files: list[Path], reading: Reading) -> Iterator["ScoredLine"]:
    from rnnlm_cli.text.sequences import read_lines

    for block in read_lines(files, reading, "line"):
        for first in range(0, len(block), _LINES_AT_ONCE):
            yield from scorer.score(block[first : first + _LINES_AT_ONCE])
            sys.stdout.flush()  # a pipe gets its answers before the next read can block


def _cell(value: Any) -> str:
    return f"{value:.6f}" if isinstance(value, float) else harmless(str(value)).replace("\t", "\\t")
