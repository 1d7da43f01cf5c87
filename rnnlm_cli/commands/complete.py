"""`rnnlm complete`"""

import functools
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json, print_rows
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.inference import Completing, Using

if TYPE_CHECKING:
    from rnnlm_cli.inference.keyboard.simulation import TypingReport


@flags.command(**flags.IN_NUMPY)
def complete(
    completing: Completing,
    using: Using,
    display: Display,
    prompt: str = Option("", "--prompt", "-p", metavar="TEXT", help="What has been typed so far."),
    model: flags.Model = None,
    simulate: Path | None = Option(
        None, metavar="FILE", help="Type this text, and count the keystrokes saved."
    ),
    block: flags.Block = None,
    as_json: flags.Json = False,
) -> None:
    """Suggest the next word, or finish the word being typed.

    rnnlm complete --prompt "See you tom" --count 3
    """
    from rnnlm_cli.inference.keyboard import simulation
    from rnnlm_cli.inference.keyboard.keyboard import Keyboard, remembering
    from rnnlm_cli.inference.keyboard.words import BlockList
    from rnnlm_cli.models.loading import language_model_path, load_to_generate, remembered_texts
    from rnnlm_cli.text.readers import chosen_files, read_lines
    from rnnlm_cli.text.sequences import read_texts

    if simulate and prompt:
        raise InputError("--simulate types a whole file, so it takes no --prompt. Choose one.")
    if completing.no_cache and using.remember:
        raise InputError("--no-cache turns recall off, so it takes no --remember. Choose one.")
    with display:
        path = language_model_path(model, using, display)
        loaded = load_to_generate(path, using.without("remember"), display)
        keyboard = Keyboard(loaded, warns=not simulate)
        blocked = tuple(read_lines(block, using)) if block else ()
        if block:
            display.note(BlockList(keyboard.words, blocked).summary())
        blocks = remembered_texts(path, loaded, using, display)
        suggest = functools.partial(
            keyboard.suggest,
            options=completing,
            block=blocked,
            remembered=remembering("", map("\n".join, blocks)),
        )
        if simulate:
            files = chosen_files([simulate], using, display.note)
            blocks = read_texts(files, using, loaded.mode, 500, display.note)
            texts = itertools.chain.from_iterable(display.counting("Typing", blocks))
            result = simulation.simulate(keyboard, suggest, texts)
    if simulate:
        _show_savings(result, completing.count, as_json)
        return
    prompt = flags.as_utf8(prompt)
    words = suggest(prompt)
    if not words:
        warn("There is no word to suggest for the end of the prompt.")
    if as_json:
        for word, probability in words:
            replaces = keyboard.words.replaced(prompt, word)
            print_json({"word": word, "probability": probability, "replaces": replaces})
    else:
        print_rows([(f"{probability:.3g}", word) for word, probability in words], "<<")


def _show_savings(result: "TypingReport", count: int, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    keys = f"{result.keystrokes:,} keys in place of {result.keystrokes_without_suggestions:,}"
    rows = [
        ("keystroke savings", f"{result.keystroke_savings:.1f}%", f"{keys}, with --count {count}"),
        ("next-word hits", f"{result.next_word_hits:.1f}%", f"of {result.words:,} words"),
        ("median time", f"{result.median_milliseconds:.1f} ms", "for one list of suggestions"),
    ]
    print_rows(rows, "<><")
