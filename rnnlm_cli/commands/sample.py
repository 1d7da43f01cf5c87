"""`rnnlm sample`"""

import contextlib
import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import TextStream, print_json, say, show
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Sampling, Using
from rnnlm_cli.settings.modes import Mode

if TYPE_CHECKING:
    from rnnlm_cli.inference.generation.sample import Sample
    from rnnlm_cli.models.interface import LanguageModel

_HELP = (
    "Type the start of a text and press Enter. /temperature 0.7 sets the temperature, Ctrl-C stops "
    "a sample, and Ctrl-D leaves."
)
_TEMPERATURE = re.compile(r"/t(?:emp(?:erature)?)?(?:(?:[ =]+|(?=\d))(.*))?", re.IGNORECASE)


@flags.command(
    encoding="The encoding of an ARPA model or of --fit-on. Prompts are always UTF-8.",
    **flags.IN_NUMPY,
)
def sample(
    sampling: Sampling,
    using: Using,
    display: Display,
    prompt: str = Option("", "--prompt", "-p", metavar="TEXT", help="Text to continue."),
    model: flags.Model = None,
    seed: int | None = Option(
        None, min=0, metavar="N", help="Makes the samples repeatable.", show_default="random"
    ),
    beam: int | None = Option(
        None, min=1, max=1000, metavar="N", help="List the N likeliest continuations."
    ),
    interactive: bool = Option(False, "--interactive", "-i", help="Ask for prompts, one by one."),
    cache: flags.Cache = False,
    as_json: flags.Json = False,
) -> None:
    """Generate text, from a prompt or from nothing.

    rnnlm sample --prompt "Once upon" --count 3 --temperature 0.8
    rnnlm sample --model runs/names --count 20 --new --unique
    """
    from rnnlm_cli.inference.generation.sample import sampling_options
    from rnnlm_cli.models.loading import language_model_path, load_to_generate

    if beam and sampling.min_tokens:
        raise InputError("--min-tokens cannot go with --beam. Choose one.")
    path = language_model_path(model, using, display)
    loaded = load_to_generate(path, using, display, cache=cache)
    options = sampling_options(loaded, sampling)
    prompt = flags.as_utf8(prompt)
    at_terminal = interactive and sys.stdin.isatty()
    prompts: Iterable[str] = [prompt]
    if interactive:
        prompts = itertools.chain(
            filter(None, [prompt]), _typed_lines() if at_terminal else _piped_lines()
        )
    for typed in prompts:
        try:
            if at_terminal and typed.strip().lower() == "/help":
                say(_HELP, "dim")
            elif at_terminal and (setting := _TEMPERATURE.fullmatch(typed.strip())):
                options = _with_temperature(options, setting[1])
            elif beam:
                _list_likeliest(loaded, typed, options, beam, as_json)
            else:
                _draw_samples(loaded, typed, options, seed, as_json)
        except InputError as error:
            if not at_terminal:
                raise
            say(f"Error: {error}", "red")
        except KeyboardInterrupt:
            if not at_terminal:
                raise
            say("Stopped.", "dim")


def _with_temperature(options: Sampling, typed: str | None) -> Sampling:
    try:
        temperature = float(typed.replace(",", ".")) if typed else options.temperature
    except ValueError as error:
        raise InputError("Give a number, as in /temperature 0.7.") from error
    options = dataclasses.replace(options, **Sampling.checked({"temperature": temperature}))
    say(f"The temperature is {temperature:g}.", "dim")
    return options


def _piped_lines() -> Iterator[str]:
    for line in iter(sys.stdin.buffer.readline, b""):
        yield line.decode(errors="replace").rstrip("\r\n")
        sys.stdout.flush()


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # a console of Windows edits lines by itself
        import readline  # noqa: F401  (it gives `input` its editing keys and its history)
    sys.stdin.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    say(_HELP, "dim")
    while True:
        try:
            yield _ask()
        except KeyboardInterrupt:
            say("")
        except EOFError:
            say("")
            return


def _ask() -> str:
    """`input` edits a line only if stdout is the terminal, so stderr stands in for a pipe."""
    if sys.stdout.isatty():
        return input("> ")
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        return input("> ")
    finally:
        os.dup2(results, 1)
        os.close(results)


def _list_likeliest(
    model: "LanguageModel", typed: str, options: Sampling, beam: int, as_json: bool
) -> None:
    from rnnlm_cli.inference.generation.filters import SampleFilter
    from rnnlm_cli.inference.generation.prompt import Prompt
    from rnnlm_cli.inference.generation.sample import beam_search

    sample_filter = SampleFilter(model, options)
    prompt = Prompt(model, typed)
    prompt.warn_of_what_is_lost()
    samples = beam_search(model, prompt, beam, options, sample_filter.passes)
    for found in samples:
        if as_json:
            _print_json(found)
        else:
            probability = f"{10**found.log10_prob:9.3g}  "
            indent = " " * len(probability)
            show(probability + found.text.replace("\n", "\n" + indent), indent)
    if options.new:
        message = f"Dropped {sample_filter.dropped.total():,} texts that are not new."
        if 0 < len(samples) < beam:
            message += " A wider --beam may find more."
        say(message)
    if not samples:
        raise InputError("The search found no text to give. Use a wider --beam.")


def _draw_samples(
    model: "LanguageModel", typed: str, options: Sampling, seed: int | None, as_json: bool
) -> None:
    from rnnlm_cli.inference.generation.filters import SampleFilter
    from rnnlm_cli.inference.generation.sample import draw

    if not (options.unique or options.new):
        _print_samples(draw(model, typed, options, seed), model, options, as_json)
        return
    sample_filter = SampleFilter(model, options)
    for passed in sample_filter.samples(typed, seed):
        _print_samples([passed.text, passed], model, options, as_json)
    say(sample_filter.report())
    shortfall = sample_filter.shortfall()
    if shortfall:
        raise InputError(shortfall)


def _print_samples(
    items: Iterable["str | Sample"], model: "LanguageModel", options: Sampling, as_json: bool
) -> None:
    """`items` has the pieces of a sample's text as they are drawn, and then the whole sample."""
    stream = TextStream()
    try:
        for item in items:
            if isinstance(item, str):
                if not as_json:
                    stream.write(item)
            elif as_json:
                _print_json(item)
            else:
                stream.write("\n")
                if model.labels.lack_choice:  # the label was drawn too
                    say(f"  (label: {item.label})", "dim")
                stream.write(_separator(model, options))
    except KeyboardInterrupt:
        stream.write("" if as_json else "\n")  # which shows the line that was held back
        raise


def _separator(model: "LanguageModel", options: Sampling) -> str:
    """What shows where a sample of several lines ends."""
    if options.count == 1 or (model.mode == Mode.LINE and not options.min_tokens):
        return ""
    if not model.mode.restarts and options.judges_sequences:
        return ""
    return "\n* * *\n\n" if model.mode == Mode.DOCUMENT or options.min_tokens else "\n"


def _print_json(sample: "Sample") -> None:
    keys = ["text", "tokens", "log10_prob", "finished"]
    if sample.label:
        keys.append("label")
    print_json({key: getattr(sample, key) for key in keys})
