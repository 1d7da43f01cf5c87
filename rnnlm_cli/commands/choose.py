"""`rnnlm choose`"""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json, say, show
from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.settings.inference import Choosing, Using, with_room_for_list
from rnnlm_cli.settings.training import SELECTING_FLAGS

if TYPE_CHECKING:
    from rnnlm_cli.models.interface import LanguageModel
    from rnnlm_cli.recognition.choose import Choice


@flags.command(without=SELECTING_FLAGS, **flags.IN_NUMPY)
def choose(
    options: Choosing,
    using: Using,
    display: Display,
    text: Path = Argument(
        Path("-"), help="Lines of keys, with spaces between them.", show_default="standard input"
    ),
    map_file: Path = Option(
        ..., "--map", metavar="FILE", help="A key and its candidates on each line."
    ),
    model: flags.Model = None,
    reference: Path | None = Option(
        None, metavar="FILE", help="The right text for each line, to measure the accuracy."
    ),
    as_json: flags.Json = False,
) -> None:
    """Turn each line of keys, such as pinyin, into the likeliest text.

    rnnlm choose keys.txt --map pinyin.map
    """
    from rnnlm_cli.models.loading import language_model_path, load_to_generate
    from rnnlm_cli.recognition.choose import Chooser, KeyMap, without_markers
    from rnnlm_cli.text.readers import read_lines

    if [text, map_file, reference].count(Path("-")) > 1:
        raise InputError("Standard input can be read only once. Name files for the others.")
    options = with_room_for_list(options)
    key_map = KeyMap(map_file, using)
    lines = read_lines(text, using)
    if reference:
        key_lines = list(lines)
        right_texts = _right_texts(list(read_lines(reference, using)), key_lines, reference)
        right_texts = list(map(without_markers, right_texts))
        lines = iter(key_lines)
    with display:
        path = language_model_path(model, using, display)
        loaded = load_to_generate(path, using, display)

    key_map.require_known_letters(loaded.tokenizer)
    chooser = Chooser(loaded)
    chosen = []
    for number, keys in enumerate(lines, 1):
        eos = options.eos or keys.endswith("</s>")
        choices = chooser.choose(key_map.positions(keys), dataclasses.replace(options, eos=eos))
        _show(number, choices, options.nbest, as_json)
        sys.stdout.flush()  # a pipe gets its answer before the next read can block
        if reference:
            chosen.append(choices[0].text)
    if key_map.lacking:
        examples = some_of([repr(key) for key, _ in key_map.lacking.most_common()])
        count = key_map.lacking.total()
        display.note(
            f"The map lacks {count:,} of the keys, which stand for themselves: {examples}."
        )
    if reference:
        _say_accuracy(loaded, chosen, right_texts)


def _right_texts(texts: list[str], key_lines: list[str], path: Path) -> list[str]:
    key_count, text_count = _lines_with_text(key_lines), _lines_with_text(texts)
    if not any(texts):
        raise InputError(f"{path} is empty. Give it the right text for each line of keys.")
    if key_count != text_count:
        raise InputError(
            f"There are {key_count:,} lines of keys, and {path} has {text_count:,} lines. Give it "
            "the right text for each line of keys."
        )
    return texts[:text_count]


def _lines_with_text(lines: list[str]) -> int:
    """Blank lines count, except at the end."""
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _show(number: int, choices: list["Choice"], nbest: int, as_json: bool) -> None:
    if as_json:
        result: dict[str, Any] = choices[0]._asdict()
        if nbest:
            result["nbest"] = [choice._asdict() for choice in choices[:nbest]]
        print_json(result)
    elif nbest:
        for choice in choices[:nbest]:
            show(f"{number}\t{choice.log10_prob:.4f}\t{choice.text}")
    else:
        show(choices[0].text)


def _say_accuracy(model: "LanguageModel", chosen: list[str], right_texts: list[str]) -> None:
    from rnnlm_cli.recognition.error_rates import exact_errors, trained_share
    from rnnlm_cli.text.corpus.seen import is_training_figure

    errors, total, unit = exact_errors(chosen, right_texts)
    message = (
        f"Accuracy: {max(0, 1 - errors / total):.2%}, with {errors:,} wrong of {total:,} {unit}s."
    )
    share = trained_share(model, right_texts)
    if is_training_figure(share):
        message += f" This is a training figure: the model was trained on {share:.0%} of the lines."
    say(message)
