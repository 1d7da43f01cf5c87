"""`rnnlm sample`"""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import harmless, print_json, say
from rnnlm_cli.config import Given, Reading, Running, Sampling

if TYPE_CHECKING:
    from rnnlm_cli.inference.model import LanguageModel
    from rnnlm_cli.inference.prompt import Sample


@flags.command(Sampling, Reading, Running)
def sample(
    given: Given,
    prompt: Annotated[str, typer.Option("--prompt", "-p", help="Text to continue.")] = "",
    model: flags.Model = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Makes samples repeatable.", show_default="random")
    ] = None,
    beam: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help="Search for this many likeliest continuations."),
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Continue each line that you type.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Generate text, from a prompt or from nothing."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.inference.load import load_model, model_path

    loaded = load_model(model_path(model, Display()), given)
    # Arguments are UTF-8, like all other text, whatever the locale.
    prompt = os.fsencode(prompt).decode(errors="replace")
    for typed in _typed_lines(prompt) if interactive else [prompt]:
        _continue(loaded, typed, Sampling.among(given), seed, beam, as_json)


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
    from rnnlm_cli.inference.beam import beam_search
    from rnnlm_cli.inference.prompt import Prompt
    from rnnlm_cli.inference.sample import generate

    prompt = Prompt(model, typed)
    if prompt.unknown:
        unknown = ", ".join(map(repr, prompt.unknown[:20]))
        say(f"Warning: not in the vocabulary, so read as <unk>: {unknown}", "yellow")
    if beam:
        for found in beam_search(model, prompt, beam, options):
            if as_json:
                _print_json(found)
            else:
                text = found.text.replace("\n", "\n" + " " * 11)
                print(harmless(f"{10**found.log10_prob:9.3g}  {text}"))
        return
    between = "\n" if model.sequence == "line" or options.count == 1 else "\n\n"
    for item in generate(model, prompt, options, seed):
        if not as_json:
            sys.stdout.write(harmless(item) if isinstance(item, str) else between)
            sys.stdout.flush()
        elif not isinstance(item, str):
            _print_json(item)


def _print_json(sample: "Sample") -> None:
    print_json({"text": sample.text, "tokens": sample.tokens, "log10_prob": sample.log10_prob})
