"""`rnnlm sample`"""

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, say
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.config import Given, Part, Reading, Running, Sampling
from rnnlm_cli.idle_flags import warn_of_idle_flags
from rnnlm_cli.text.normalise import harmless

if TYPE_CHECKING:
    from rnnlm_cli.inference.generation.prompt import Sample
    from rnnlm_cli.models.interface import LanguageModel


@flags.command(
    Sampling, Part, Reading, Running,
    encoding="How an ARPA model is encoded. Prompts are always UTF-8.",
    field="No effect here: sample reads no table.",
    threads="No effect here: sample runs in numpy, which chooses its own threads.",
    device="No effect here: sample always runs on the CPU.",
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
    from rnnlm_cli.models.loading import load_model, model_path

    path = model_path(model, display)
    warn_of_idle_flags(given, decodes=path.is_file())
    loaded = load_model(path, given)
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
    from rnnlm_cli.inference.generation.beam import beam_search
    from rnnlm_cli.inference.generation.prompt import Prompt
    from rnnlm_cli.inference.generation.sample import generate

    prompt = Prompt(model, typed)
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
