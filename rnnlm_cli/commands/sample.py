"""`rnnlm sample`"""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_sampling_flags,
)
from rnnlm_cli.settings.inference import Mixing, Sampling
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.text.normalise import harmless

if TYPE_CHECKING:
    from rnnlm_cli.inference.generation.prompt import Sample
    from rnnlm_cli.models.interface import LanguageModel


@flags.command(
    Sampling, Mixing, Reading, Running,
    encoding="How an ARPA model or --fit-on is encoded. Prompts are always UTF-8.",
    threads="For fitting a mixture. Sampling runs in numpy, which chooses its own threads.",
    device="For fitting a mixture. Sampling always runs on the CPU.",
)  # fmt: skip
def sample(
    given: Given,
    display: Display,
    prompt: str = Option("", "--prompt", "-p", help="Text to continue."),
    model: flags.Model = None,
    seed: int | None = Option(None, min=0, help="Makes samples repeatable.", show_default="random"),
    beam: int | None = Option(
        None, min=1, max=1000, help="List this many of the likeliest continuations."
    ),
    interactive: bool = Option(False, "--interactive", "-i", help="Ask for prompts."),
    as_json: flags.Json = False,
) -> None:
    """Generate text, from a prompt or from nothing."""
    from rnnlm_cli.inference.generation.drawing import sampling_options
    from rnnlm_cli.models.loading import load_to_generate, model_path

    own_flags = {"seed": seed, "beam": beam}
    warn_of_idle_sampling_flags(given | {n: v for n, v in own_flags.items() if v is not None})
    loaded, prompt = (
        load_to_generate(model_path(model, display), given, display),
        flags.as_utf8(prompt),
    )
    options = sampling_options(loaded, given | {"pattern": flags.as_utf8(given.get("pattern", ""))})
    for typed in _typed_lines(prompt) if interactive else [prompt]:
        try:
            _continue(loaded, typed, options, seed, beam, as_json)
        except InputError as error:
            if not (interactive and sys.stdin.isatty()):
                raise
            say(f"Error: {error}", "red")  # the next prompt may do better


def _typed_lines(first: str) -> Iterator[str]:
    if first:
        yield first
    terminal = sys.stdin.isatty()
    if terminal:
        say("Type the start of a text and press Enter. Ctrl-D leaves.", "dim")
    while True:
        print("> " * terminal, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline()):
            print("\n" * terminal, end="", file=sys.stderr)
            return
        yield line.decode(errors="replace").rstrip("\r\n")
        sys.stdout.flush()


def _continue(
    model: "LanguageModel",
    typed: str,
    options: Sampling,
    seed: int | None,
    beam: int | None,
    as_json: bool,
) -> None:
    from rnnlm_cli.inference.generation.beam import beam_search
    from rnnlm_cli.inference.generation.drawing import draw
    from rnnlm_cli.inference.generation.filters import SampleFilter
    from rnnlm_cli.inference.generation.prompt import Prompt

    sample_filter, drawn = SampleFilter(model, options), not model.label
    lines = model.sequence == "line" or (model.sequence == "stream" and options.judges_sequences)
    between = "\n" if lines or options.count == 1 else "\n\n"
    between = "\n\n* * *\n\n" if model.sequence == "document" and options.count > 1 else between
    if beam:
        prompt = Prompt(model, typed)
        prompt.warn_of_what_is_lost()
        _list(found := beam_search(model, prompt, beam, options, sample_filter.passes), as_json)
        if options.new:
            advice = " A wider --beam may find more." * (0 < len(found) < beam)
            say(f"Dropped {sample_filter.dropped.total():,} texts that are not new.{advice}")
        if not found:
            raise InputError("The search found no text to give. Use a wider --beam.")
    elif options.unique or options.new:
        for passed in sample_filter.samples(typed, seed):
            _write([passed.text, passed], between, as_json, drawn)
        say(sample_filter.report())
        if shortfall := sample_filter.shortfall():
            raise InputError(shortfall)
    else:
        _write(draw(model, typed, options, seed), between, as_json, drawn)


def _list(samples: list["Sample"], as_json: bool) -> None:
    for found in samples:
        if as_json:
            _print_json(found)
        else:
            text = found.text.replace("\n", "\n" + " " * 11)
            print(harmless(f"{10**found.log10_prob:9.3g}  {text}"))


def _write(items: Iterable["str | Sample"], between: str, as_json: bool, drawn: bool) -> None:
    for item in items:
        if not as_json:
            sys.stdout.write(harmless(item) if isinstance(item, str) else "\n")
            sys.stdout.flush()
            if not isinstance(item, str):
                if drawn and item.label:
                    say(f"  (label: {item.label})", "dim")
                print(between[1:], end="", flush=True)
        elif not isinstance(item, str):
            _print_json(item)


def _print_json(sample: "Sample") -> None:
    keys = ["text", "tokens", "log10_prob", "finished", *["label"] * bool(sample.label)]
    print_json({key: getattr(sample, key) for key in keys})
