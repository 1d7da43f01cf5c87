"""Files, folders and standard input, as a stream of text."""

import bz2
import codecs
import contextlib
import fnmatch
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.settings.modes import MAX_LINE_CHARACTERS
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalised_lines

STDIN = Path("-")
IN_MEMORY = ".from-python.jsonl"  # ends the name of a file that holds the texts of a program
_BLOCK_BYTES = 1 << 20
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
# What systems and programs leave in folders. Nobody takes it for text.
_SYSTEM_FILE = re.compile(
    r"\.ds_store|\.git(ignore|keep)?|desktop\.ini|(eh)?thumbs\.db|__macosx|__pycache__|icon\r"
    r"|\$recycle\.bin|system volume information|lost\+found|~\$.*|.*:zone\.identifier",
    re.IGNORECASE,
)
JSON_LINES_ADVICE = (
    "Put each record on a line of its own: `jq -c '.[]'` does that for a list, and "
    "`jq -c '.messages[]'` for a list under the key 'messages'."
)
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODING_ADVICE = (
    "Name its encoding: --encoding gb18030 (Chinese), shift_jis (Japanese), cp1252 or latin-1 "
    "(Western), utf-16. Or go on past bad bytes with --encoding-errors replace."
)

SENTENCEPIECE = rb"\n.\n[\x01-\x40].{1,64}\x15.{4}\x18[\x01-\x06]\n"
_KINDS = {
    rb"%PDF-": "a PDF. Extract its text first, for example with pdftotext",
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image, not text",
    rb"PK\x03\x04": "a zip archive, an office document or a PyTorch checkpoint, not plain text",
    rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ": "compressed. End its name in .gz, .bz2 or .xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it with `zstd -d`",
    rb"PAR1\x15": "a Parquet file, which is read only as a corpus, and not packed or from a pipe",
    rb"\x93NUMPY": "a numpy array, not text",
    rb"mmap lm http://": "a KenLM binary model. Give the ARPA file that it was made from",
    rb"SRILM_BINARY_NGRAM": "an SRILM binary model. `ngram -lm FILE -write-lm OUT` makes it ARPA",
    rb"\s*[iq]ARPA\s.{0,200}\\data\\|Q?blmt[I ]": "in one of IRSTLM's own formats, "
    "which are not ARPA. `compile-lm --text=yes FILE OUT` converts it",
    rb"\xd6\xfd\xb2\x7e": "an OpenFst graph. Give the ARPA file that it was made from",
    rb"[!-~]{1,200} \0B": "a binary Kaldi archive. Write it as text, with ark,t:",
    rb'.{4}\0{4}\{".{0,60}rnnlm model': "a model of rnnlm. Only --model reads it, if uncompressed",
    rb'.{4}\0{4}\{"': "a safetensors file. For a model of rnnlm, give the folder that it is in",
    rb"\x08[\x03-\x0f][\x12\x3a]": "an ONNX graph. Give the run that it was exported from",
    SENTENCEPIECE: "a SentencePiece model, which only --tokenizer can read",
}


def display_name(path: Path) -> str:
    if path.name.endswith(IN_MEMORY):
        return path.name.removesuffix(IN_MEMORY)
    return "standard input" if path == STDIN else str(path)


def is_pipe(path: Path) -> bool:
    """A pipe cannot be read twice."""
    return path == STDIN or not path.is_file()


def expand(paths: Sequence[Path]) -> list[Path]:
    """Each file, and each folder's files in name order."""
    files = []
    for path in paths:
        if path != STDIN and not path.exists():
            raise InputError(f"There is no file {path}. Check the name and the current folder.")
        if path != STDIN and path.is_dir():
            files += _files_inside(path)
        else:
            files.append(path)
    if files.count(STDIN) > 1:
        raise InputError("Standard input can be read only once. Give `-` only once.")
    return files


def excluded(paths: Sequence[Path], globs: Sequence[str], note: Callable[[str], None]) -> set[Path]:
    """The files inside those folders that the patterns of --exclude leave out."""
    if not globs:
        return set()
    left_out: set[Path] = set()
    used_globs = set()
    for folder in filter(Path.is_dir, paths):
        files = _files_inside(folder)
        for file in files:
            for glob in globs:
                if _matches(glob, folder, file):
                    left_out.add(file)
                    used_globs.add(glob)
        if left_out.issuperset(files):
            raise InputError(f"--exclude leaves no file of {folder}. Use a narrower pattern.")
    for glob in dict.fromkeys(globs):
        if glob not in used_globs:
            warn(
                f"--exclude has no effect: no file inside a folder that you named matches {glob!r}."
            )
    if left_out:
        note(f"--exclude leaves out {len(left_out):,} of the files: {some_of(sorted(left_out))}.")
    return left_out


def _matches(glob: str, folder: Path, file: Path) -> bool:
    """Whether the glob matches the name or path of the file, or of a subfolder that it is in."""
    relative = file.relative_to(folder)
    names = []
    for path in [relative, *relative.parents[:-1]]:
        names += [path.name, path.as_posix(), (folder / path).as_posix()]
    pattern = Path(glob).as_posix()
    return any(fnmatch.filter(names, form) for form in (pattern, pattern.removeprefix("**/")))


def chosen_files(
    paths: Sequence[Path], reading: Reading, note: Callable[[str], None]
) -> list[Path]:
    """The files of `expand`, without those that --exclude leaves out."""
    left_out = excluded(paths, reading.exclude, note).difference(paths)
    return [file for file in expand(paths) if file not in left_out]


def _files_inside(top: Path) -> list[Path]:
    """The files of a folder and its subfolders, in name order."""
    files = []
    left_out = set()
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            entries = list(folder.iterdir())
        except OSError as error:
            raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
        if (folder / "run.json").exists():
            left_out.add(folder)
            continue
        for entry in entries:
            if _SYSTEM_FILE.fullmatch(entry.name):
                continue
            is_hidden = entry.name.startswith(".")
            if not is_hidden and entry.is_file():
                files.append(entry)
            elif not is_hidden and entry.is_dir() and not entry.is_symlink():
                folders.append(entry)
            else:
                left_out.add(entry)
    if top in left_out:
        raise InputError(
            f"{top} is a run, not a text. Name a run with --model, or in `train` with --out or "
            "--init-from."
        )
    if not files:
        raise InputError(f"The folder {top} has no files. Give one that holds text.")
    if left_out:
        warn(
            "Hidden files, run folders and links to anything but a file are left out: "
            f"{some_of(sorted(left_out))}. To read a file among them, name it."
        )
    return sorted(files)


def bare_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring any compression: '.csv' for 'a.CSV.gz'."""
    if path.suffix.lower() in OPENERS:
        path = path.with_suffix("")
    return path.suffix.lower()


def decoded_blocks(
    path: Path, reading: Reading, longest_line: int | None = None, as_written: bool = False
) -> Iterator[str]:
    """The text of a file as it arrives, in pieces of whole lines.

    Each line ends in LF, or with `as_written` as it does in the file.
    """
    name = display_name(path)
    limit = longest_line or MAX_LINE_CHARACTERS
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(reading.encoding)(reading.encoding_errors), not as_written
    )
    line_number = 1
    unfinished = ""  # the start of a line whose end has not arrived yet
    for data in byte_blocks(path):
        state = decoder.getstate()
        try:
            text = unfinished + decoder.decode(data, final=not data)
        except UnicodeError as error:
            decoder.setstate(state)
            raise InputError(
                f"{name}, line {line_number + _lines_before_error(decoder, data)}: "
                f"not valid {reading.encoding}. {_ENCODING_ADVICE}"
            ) from error
        if "\0" in text and reading.encoding_errors == "strict":
            line_number += _line_ends(text[: text.index("\0")])
            raise InputError(
                f"{name}, line {line_number}: a NUL byte, so it is binary or not "
                f"{reading.encoding}. {_ENCODING_ADVICE}"
            )
        if len(text.partition("\n")[0]) > limit:
            advice = JSON_LINES_ADVICE if longest_line else _long_line_advice(path, text)
            raise InputError(
                f"{name}, line {line_number}: longer than the limit of {limit:,} "
                f"characters. {advice}"
            )
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        whole, unfinished = text[:end], text[end:]
        if whole:
            line_number += _line_ends(whole)
            yield whole
    if unfinished:
        yield unfinished + "\n"


def read_lines(path: Path, reading: Reading) -> Iterator[str]:
    """The normalised lines of one file, blank ones too, and each as soon as it arrives."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file.")
    for block in decoded_blocks(expand([path])[0], reading):
        yield from normalised_lines(block)[:-1]


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    """Each with its own line end."""
    return (line[0] for block in blocks for line in _LINE.finditer(block))


def _line_ends(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns


def _long_line_advice(path: Path, line: str) -> str:
    """A line break would cut a record in two, so only plain text may be given some."""
    if re.match(r'\W{0,9}[\[{]\s*"', line):
        return "If it is JSON, save it under a name that ends in .json, which has a higher limit."
    if bare_suffix(path) in (".csv", ".tsv"):
        return "Divide the text of that row among several rows."
    return "Put line breaks into it, for example after each sentence."


def _lines_before_error(decoder: io.IncrementalNewlineDecoder, data: bytes) -> int:
    lines = 0
    with contextlib.suppress(UnicodeError):
        for index in range(len(data)):
            lines += _line_ends(decoder.decode(data[index : index + 1]))
    if decoder.getstate()[1] & 1:  # the decoder holds back a CR, to see whether an LF follows
        lines += 1
    return lines


def byte_blocks(path: Path) -> Iterator[bytes]:
    """Whatever bytes are ready, so that a slow pipe is not waited on; last comes b''."""
    try:
        with _open(path) as file:
            data = file.read1(_BLOCK_BYTES)
            kind = foreign_kind(data)
            if kind:
                raise InputError(f"{display_name(path)} is {kind}.")
            while data:
                yield data
                data = file.read1(_BLOCK_BYTES)
            yield b""
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut off ({error})"
        raise InputError(f"Cannot read {display_name(path)}: {reason}.") from error


def first_bytes(path: Path, count: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _open(path: Path) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
    if path == STDIN:
        return contextlib.nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")


def foreign_kind(opening: bytes) -> str | None:
    """The end of a sentence that begins 'This file is', or None if the file may be text."""
    for pattern, kind in _KINDS.items():
        if re.match(pattern, opening, re.DOTALL):
            return kind
    return None
