"""What a program can rely on, read off the code as a set of lines.

After a release, add its new lines to surface.txt: `python -m tests.release.surface`.
"""

import contextlib
import dataclasses
import inspect
import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, get_args, get_origin

import numpy as np
import typer.main
from typer.testing import CliRunner

import rnnlm_cli
from rnnlm_cli.commands.app import app
from rnnlm_cli.settings.training import Settings
from tests.reference import leaves
from tests.tools import ENGLISH, FIXTURES, write

PATH = Path(__file__).with_name("surface.txt")
RULES = {field.name: field.metadata["rule"] for field in dataclasses.fields(Settings)}
# Between them, these print every key that a command has.
JSON_COMMANDS = {
    "train": "train story.txt --hidden 4 --epochs 0.2",
    "ngram": "ngram story.txt",
    "eval": "eval -m recurrent",
    "eval --cache": "eval -m recurrent --cache",
    "eval --dynamic": "eval -m recurrent --dynamic",
    "sample": "sample -m recurrent",
    "sample --beam": "sample -m recurrent --beam 2 --max-tokens 2",
    "score": "score -m recurrent",
    "score --per-token": "score -m recurrent --per-token",
    "score --per-word": "score -m recurrent --per-word",
    "rescore": "rescore nbest.tsv -m recurrent --reference reference.txt",
    "gradients": "gradients -m recurrent --length 3",
    "report": "report ngram",
    "export": "export -m recurrent",
    "runs": "runs .",
    "series train": "series train series.csv --hidden 2 --epochs 1",
    "series forecast": "series forecast -m series",
    "images train": "images train images.csv --label-column first --hidden 2 --epochs 1",
    "images eval": "images eval images.csv --label-column first -m images",
    "images classify": "images classify images/bar.png -m images",
}


def command_lines():
    for name, command in leaves(typer.main.get_command(app), "rnnlm"):
        yield name
        arguments = [p for p in command.params if p.opts[0][0] != "-"]
        for place, argument in enumerate(arguments, 1):
            yield f"{name}: argument {place}"
            yield from _leniency(f"{name}: argument {place}", argument)
        for option in (p for p in command.params if p not in arguments and not p.hidden):
            for flag in option.opts:
                yield f"{name} {flag}" + " VALUE" * (not option.is_flag)
            yield from _leniency(f"{name} {option.opts[0]}", option)
            for choice in _choices(command, option.name):
                yield f"{name} {option.opts[0]} {choice}"


def _choices(command, name):
    annotation = inspect.signature(command.callback).parameters[name].annotation
    annotation = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    wanted = RULES[name].wanted if name in RULES else ""
    listed = wanted.removeprefix("one of ").split(", ") if wanted.startswith("one of") else []
    return listed + [word for word in get_args(annotation) if isinstance(word, str)]


def _leniency(name, parameter):
    if parameter.opts[0][0] != "-" and not parameter.required:
        yield f"{name} is optional"
    if parameter.multiple or parameter.nargs == -1:
        yield f"{name} repeats"


def json_lines():
    """Works in the current folder."""
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    shutil.copy(ENGLISH, "story.txt")
    write("nbest.tsv", "u\t-1\tthe sea\n")
    write("reference.txt", "u the sea\n")
    write("series.csv", "x\n" + "".join(f"{5 + np.sin(n):.3f}\n" for n in range(60)))
    write("images.csv", "".join(f"{n % 2}{f',{9 * n}' * 16}\n" for n in range(20)))
    for name, command in JSON_COMMANDS.items():
        result = CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        for key in _keys(json.loads(result.stdout.splitlines()[0])):
            yield f"rnnlm {name} --json: {key}"


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield path + key
            yield from _keys(item, f"{path}{key}.")
    elif isinstance(value, list) and value:
        yield from _keys(value[0], path.removesuffix(".") + "[].")


def python_lines():
    for name in rnnlm_cli.__all__:
        thing = getattr(rnnlm_cli, name)
        yield name
        if dataclasses.is_dataclass(thing):
            yield from _signature(name, thing)
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        elif inspect.isfunction(thing):
            yield from _signature(name, thing)
        elif issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
        else:
            for member, value in vars(thing).items():
                if member[0] != "_" or member == "__contains__":
                    yield f"{name}.{member}" + "()" * callable(value)
                    yield from _signature(f"{name}.{member}", value) if callable(value) else ()


def _signature(name, function):
    """A new parameter with a default leaves every line as it was."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    yield f"{name}() needs only: {', '.join(needed)}".rstrip()
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}() argument {place}: {parameter.name}"
        if parameter.kind in variadic:
            yield f"{name}() takes any {parameter.kind.description.split()[1]} arguments"
        else:
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}() keyword {parameter.name}{default}"


def current():
    return [*command_lines(), *json_lines(), *python_lines()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines = [*PATH.read_text().splitlines(), *current()]
    PATH.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))
