"""The names that a program can rely on: those that the manual shows.

Each is read off the code as one line of text. After a release, `python -m tests.release.surface`
adds the new lines to surface.txt.
"""

import contextlib
import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, NamedTuple, get_args, get_origin

import numpy as np
import typer.main
from typer.testing import CliRunner

import rnnlm_cli
from rnnlm_cli.commands.app import app
from rnnlm_cli.settings.inference import Mixing
from rnnlm_cli.settings.training import Settings
from tests.reference import leaves
from tests.tools import ENGLISH, FIXTURES, ROOT, write

PATH = Path(__file__).with_name("surface.txt")
RULES = {
    field.name: field.metadata["rule"]
    for group in (Settings, Mixing)
    for field in group.fields().values()
}
# Each use of a command that has JSON keys of its own, with arguments that make it print them all.
JSON_COMMANDS = {
    "train": "story.txt --hidden 4 --epochs 0.2",
    "ngram": "story.txt",
    "eval": "-m labelled",
    "eval --cache": "words.txt -m recurrent --fit-on other.txt",
    "eval --dynamic": "words.txt -m recurrent --fit-on other.txt",
    "sample": "-m labelled --max-tokens 2",
    "sample --beam": "2 -m recurrent --max-tokens 2",
    "complete": "-m ngram",
    "complete --simulate": "words.txt -m ngram",
    "score": "-m labelled",
    "score --per-token": "words.txt -m recurrent",
    "score --per-word": "words.txt -m recurrent",
    "decode": "u.npy -m ngram --reference reference.txt",
    "rescore": "nbest.tsv -m ngram --reference reference.txt",
    "gradients": "-m recurrent --length 3",
    "report": "ngram",
    "shrink": "-m recurrent",
    "export": "-m recurrent",
    "runs": ".",
    "series train": "series.csv --hidden 2 --epochs 1",
    "series forecast": "-m series",
    "images train": "images.csv --label-column first --hidden 2 --epochs 1",
    "images eval": "images.csv --label-column first -m images",
    "images classify": "images/bar.png -m images",
}
# The manual says that the fields of these classes are the JSON keys of a command.
FIELDS_ARE_KEYS_OF = {"Summary": "train", "Evaluation": "eval"}


class Name(NamedTuple):
    line: str  # as surface.txt has it
    is_shown: bool  # in the manual


def current():
    """Every name that the code has. Writes files in the current folder."""
    return [*command_names(), *json_names(), *python_names()]


def sections(pattern):
    """The manual's sections that match, as one text. A section runs from heading to heading."""
    found = []
    for page in sorted(ROOT.glob("docs/*.md")):
        for section in re.split(r"^(?=##+ )", page.read_text("utf-8"), flags=re.M):
            if re.search(pattern, section):
                found.append(section)
    return "\n".join(found)


def has_word(text, word):
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def command_names():
    manual = sections("")
    short_flags = sections(r"^## Short flags")
    for name, command in leaves(typer.main.get_command(app), "rnnlm"):
        reference = sections(rf"^## {name}\n")
        yield Name(name, bool(reference))
        arguments = [p for p in command.params if not p.opts[0].startswith("-")]
        for place, argument in enumerate(arguments, 1):
            is_shown = has_word(reference, argument.name.upper())
            label = f"{name}: argument {place}"
            yield Name(label, is_shown)
            if not argument.required:
                yield Name(f"{label} is optional", is_shown)
            if argument.nargs == -1:
                yield Name(f"{label} repeats", is_shown)
        for option in command.params:
            if option in arguments or option.hidden:
                continue
            flag = option.opts[0]
            is_shown = has_word(reference, flag)
            value = "" if option.is_flag else " VALUE"
            yield Name(f"{name} {flag}{value}", is_shown)
            for short in option.opts[1:]:
                yield Name(f"{name} {short}{value}", is_shown and has_word(short_flags, short))
            if option.multiple:
                yield Name(f"{name} {flag} repeats", is_shown)
            described = "\n".join(line for line in manual.split("\n") if flag in line)
            for choice in _choices(command, option.name):
                yield Name(f"{name} {flag} {choice}", is_shown and has_word(described, choice))


def _choices(command, name):
    if name in RULES and RULES[name].wanted.startswith("one of "):
        return RULES[name].wanted.removeprefix("one of ").split(", ")
    annotation = inspect.signature(command.callback).parameters[name].annotation
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return [word for word in get_args(annotation) if isinstance(word, str)]


def json_names():
    _write_inputs()
    for use, arguments in JSON_COMMANDS.items():
        words = f"{use} {arguments} --json".split()
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        described = _json_sections(command=use.split(" --")[0])
        for path in _key_paths(json.loads(result.stdout.splitlines()[0])):
            is_shown = all(f"`{key}`" in described for key in re.findall(r"\w+", path))
            yield Name(f"rnnlm {use} --json: {path}", is_shown)


def _json_sections(command):
    return sections(f"`rnnlm {command} --json`")


def _write_inputs():
    for run in ("recurrent", "ngram", "series", "images"):
        shutil.copytree(FIXTURES / "v1" / run, run)
    shutil.copytree(FIXTURES / "v2" / "labels-documents", "labelled")
    shutil.copy(ENGLISH, "story.txt")
    write("words.txt", "the sea\n")
    write("other.txt", "the harbour\n")
    write("nbest.tsv", "u\t-1\tthe sea\n")
    write("reference.txt", "u the sea\n")
    write("labels.txt", "<blank>\n|\nt\nh\ne\ns\nA\n")
    np.save("u.npy", 5 * np.eye(7)[[0, 2, 3, 4, 1, 5, 4, 6, 0]])  # the logits of "the sea"
    write("series.csv", "NAME\n" + "".join(f"{5 + np.sin(n):.3f}\n" for n in range(60)))
    images = [[n % 2, *[9 * n] * 16] for n in range(20)]
    np.savetxt("images.csv", images, fmt="%d", delimiter=",")


def _key_paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield path + key
            yield from _key_paths(item, f"{path}{key}.")
    elif isinstance(value, list) and value:
        yield from _key_paths(value[0], path.removesuffix(".") + "[].")


def python_names():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    for name in rnnlm_cli.__all__:
        thing = getattr(rnnlm_cli, name)
        yield Name(name, _is_code(page, name))
        rows = "\n".join(line for line in page.split("\n") if f"`{name}`" in line)
        if inspect.isfunction(thing):
            yield from signature_names(name, thing, page)
        elif issubclass(thing, Exception):
            for base in thing.__mro__[1:]:
                yield Name(f"{name} is a {base.__name__}", f"`{base.__name__}`" in rows)
        elif dataclasses.is_dataclass(thing):
            if name in FIELDS_ARE_KEYS_OF:
                rows = _json_sections(FIELDS_ARE_KEYS_OF[name])
            for field in dataclasses.fields(thing):
                yield Name(f"{name}.{field.name}", f"`{field.name}`" in rows)
        else:
            yield from _member_names(name, thing, page)


def _is_code(page, name):
    return bool(re.search(rf"`{re.escape(name)}[`(]", page))


def _member_names(class_name, cls, page):
    for member, value in inspect.getmembers(cls):
        name = f"{class_name}.{member}"
        if member == "__contains__":
            yield Name(f"{name}()", f"`word in {class_name.lower()}`" in page)
        elif inspect.isfunction(value):
            yield Name(f"{name}()", _is_code(page, name))
            yield from signature_names(name, value, page)
        else:
            yield Name(name, _is_code(page, name))


def signature_names(name, function, page):
    """A new parameter with a default leaves every line as it was."""
    own_name = name.split(".")[-1]
    calls = " ".join(re.findall(rf"`(?:\w+\.)?{own_name}(\([^`]*\))`", page))
    needed = []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters, 1):
        is_shown = has_word(calls, parameter.name)
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield Name(f"{name}() takes any positional arguments", is_shown)
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            yield Name(f"{name}() takes any keyword arguments", "**" in calls)
            continue
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield Name(f"{name}() argument {place}: {parameter.name}", is_shown)
        yield Name(f"{name}() keyword {parameter.name}", is_shown)
        if parameter.default is parameter.empty:
            needed.append(parameter.name)
        else:
            yield Name(f"{name}() keyword {parameter.name}={parameter.default!r}", is_shown)
    yield Name(f"{name}() needs only: {', '.join(needed)}".rstrip(), bool(calls))
    if parameters and not needed:  # it may have needed its first parameter once
        yield Name(f"{name}() needs only: {parameters[0].name}", bool(calls))


if __name__ == "__main__":
    lines = PATH.read_text().splitlines()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lines += [name.line for name in current() if name.is_shown]
    PATH.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))
