"""The text, and any label, of each record.

A path leads into a record: `meta.body`, or `messages[].text` for each item of a list or object.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.text.labels import LabelField, Labelled
from rnnlm_cli.text.normalise import is_unspaced, normalise
from rnnlm_cli.text.records.tables import HEAD_LINES

REPEATED = object()  # the value of a column whose name is ambiguous
_GIVE_UP_AFTER = 100_000  # records without the field, at the start of a file
_BAD_BYTE = re.compile("[\0\udc80-\udcff]")  # as the error handler surrogateescape reads one
_LABEL_KINDS = (str, int, float, bool)
Fields = dict[str, Any]

ABSENT = object()  # the value of a path that a record lacks
_MAX_DEPTH = 8
_EXAMINED_ITEMS = 200  # of each list
_ID = re.compile(r"\d+$|(.*?\d){3}")
_MOST_NAMED_PARTS = 20  # an object that holds more objects than this is a collection


class Scope(NamedTuple):
    """The record, or an item of one of its lists."""

    prefix: str  # the part of the path that leads here, such as "messages[]."
    value: Any


class Record(NamedTuple):
    place: str  # such as "a.csv, line 7"
    fields: Fields
    source: str  # as it is written in the file. A row of Parquet has none
    cells: int = 0  # in a row of a table
    fault: str = ""  # why it cannot be read
    is_last_ready: bool = False  # a pipe has given nothing after it so far


class FieldReader:
    """Reads the text and label of records, one file after another, and counts what they lack."""

    def __init__(
        self,
        field: str,
        label: LabelField | None,
        note: Callable[[str], None] | None,
        usual_field: str = "",
        is_shared: bool = False,
        skips_bad: bool = False,
    ) -> None:
        """Without a `field`, `usual_field` is read from the files that have it.

        The others give their obvious text field, or only one named 'text' if another file has the
        usual one, which `is_shared` says.
        """
        self._field = field
        self._usual_field = usual_field
        self._is_shared = is_shared
        self._skips_bad = skips_bad
        self._skipped = 0
        self._remedy = ""
        self._label = label
        self._note = note
        self._head: list[Fields] = []  # the first records of the latest file
        self._text_path = ""  # as that file spells it
        self._label_path = ""
        self._counts: Counter[str] = Counter()
        self._files_without_field: dict[str, Counter[str]] = {}  # with the paths that they do have

    def read(
        self, records: Iterator[Record], name: str, is_live: bool = False
    ) -> Iterator[tuple[Record, list[str | None]]]:
        """One file's records, each with its normalised texts. None is a text that is left out.

        If it `is_live`, it does not wait for more records of a pipe before it chooses the field.
        """
        self._remedy = " --skip-bad goes on past such records." if is_live else ""
        records = map(self.checked, records)
        first_records: list[Record] = []
        head: list[Fields] = []
        for record in records:
            first_records.append(record)
            if not record.fault:
                head.append(record.fields)
            if len(head) == HEAD_LINES or (head and is_live and record.is_last_ready):
                break
        if not head:
            return
        self._head = head
        self._choose_paths(name)
        counts: Counter[str] = Counter()
        for record in itertools.chain(first_records, records):
            try:
                items = items_along(self._text_path, [Scope("", record.fields)])
                texts: list[str | None] = [None]
                if not record.fault:
                    texts = [self._text(scopes, record.place, counts) for scopes in items]
            except InputError as error:
                if not self._skips_bad:
                    raise
                self._skip(error)
                record, texts = record._replace(fault=str(error)), [None]
            yield record, texts
            if not counts["usable"] and counts["records"] > _GIVE_UP_AFTER:
                break
        if not counts["with field"]:  # an export has lists of users and the like beside its texts
            if counts["records"] > _GIVE_UP_AFTER:
                raise InputError(f"{name} has no field '{self._text_path}'. {self._text_choices()}")
            self._files_without_field[name] = paths_holding((str,), self._head)
        elif not counts["usable"]:
            raise InputError(f"{name} has no labels in '{self._label_path}'. {self._labels()}")
        else:
            self._counts += counts

    def checked(self, record: Record) -> Record:
        """It has a `fault` if it is to be skipped."""
        if self._skips_bad and _BAD_BYTE.search(record.source):
            record = record._replace(fault="it has bytes that are not text. Check --encoding.")
        if record.fault:
            self._skip(InputError(f"{record.place}: {record.fault}"))
        return record

    def _skip(self, error: InputError) -> None:
        if not self._skips_bad:
            raise InputError(f"{error}{self._remedy}") from error
        self._skipped += 1
        if self._skipped == 1 and self._note:
            warn(f"Skipping broken records. The first is {error}")

    def _choose_paths(self, name: str) -> None:
        head = self._head
        if self._label:
            self._label_path = _as_the_file_spells(self._label.path, head)
        path = _as_the_file_spells(self._field or self._usual_field, head)
        if not self._field:
            is_left_out = False
            if not has_field(path, head):
                is_left_out = self._is_shared and not has_field("text", head)
                path = path if is_left_out else self._obvious_text_field(name)
            if self._note and path not in ("text", self._text_path) and not is_left_out:
                self._note(f"Reading the field '{path}' of {name}. --field names another.")
        self._text_path = path

    def _obvious_text_field(self, name: str) -> str:
        """The field named 'text', or else the only one that holds much text."""
        keys = {key for fields in self._head for key in fields if key != self._label_path}
        found = [key for key in keys if key.lower() == "text"] or _longest_fields(self._head, keys)
        if len(found) != 1:
            raise InputError(f"{name} has no single obvious text field. {self._text_choices()}")
        return found[0]

    def _text(self, scopes: list[Scope], place: str, counts: Counter[str]) -> str | None:
        """None if the record lacks the field or its label. A null is an empty text."""
        path = self._text_path
        value = value_at(path, scopes)
        counts["records"] += 1
        if value is ABSENT or value is None:
            counts["without text"] += 1
            if value is ABSENT:
                return None
            value = ""
        elif isinstance(value, list):
            value = _joined(value, counts)
        elif path.endswith("[]"):
            value = _text_of_part(value)
        if value is REPEATED:
            raise InputError(f"{place}: several columns are named '{path}'. Rename all but one.")
        if isinstance(value, bytes):
            raise InputError(
                f"{place}: '{path}' holds bytes that are not valid text. If it is text, name its "
                "encoding with --encoding. If not, choose another --field."
            )
        if not isinstance(value, str):
            raise InputError(f"{place}: '{path}' is not text. {self._text_choices()}")
        counts["with field"] += 1
        text = _clean(value)
        if self._label and not self._label.overruled:
            label = self._label_of(scopes, place)
            if not label:
                if text and not self._label.skips_unlabelled:
                    remedy = self._label.remedy
                    raise InputError(
                        f"{place}: there is no label in '{self._label_path}'. {remedy}"
                    )
                counts["without label"] += bool(text)
                return None
            text = Labelled(text, label)
        counts["usable"] += 1
        return text

    def _label_of(self, scopes: list[Scope], place: str) -> str:
        value = value_at(self._label_path, scopes)
        if value is ABSENT or value is None:
            return ""
        if not isinstance(value, _LABEL_KINDS):
            raise InputError(f"{place}: '{self._label_path}' is not one label. {self._labels()}")
        label = " ".join(_clean(str(value)).split())
        return label.lower() if isinstance(value, bool) else label

    def _text_choices(self) -> str:
        return _choices(paths_holding((str,), self._head))

    def _labels(self) -> str:
        paths = _listed(paths_holding(_LABEL_KINDS, self._head))
        return f"These fields have single values: {paths}."

    def finish(self) -> None:
        """After the last file: some file must have had the field. Warns of what was left out."""
        counts = self._counts
        path = self._text_path
        field = self._field or self._usual_field
        names = some_of(list(self._files_without_field))
        if names and not counts:
            verb = "has" if len(self._files_without_field) == 1 else "have"
            choices = _choices(sum(self._files_without_field.values(), Counter()))
            raise InputError(f"{names} {verb} no field '{field}'. {choices}")
        if not self._note:
            return
        if self._skipped:
            self._note(f"Broken records that were skipped: {self._skipped:,}.")
        if names:
            warn(f"These files have no field '{field}', and are left out: {names}.")
        have_no = f"of the {counts['records']:,} records have no"
        if counts["without text"]:
            warn(f"{counts['without text']:,} {have_no} '{path}', so they give no text.")
        if counts["without label"]:
            warn(f"{counts['without label']:,} {have_no} '{self._label_path}', and are left out.")
        if counts["lists without spaces"] > counts["lists"] / 2:
            warn(
                f"'{path}' holds lists, whose parts are joined with no space between them. "
                f"To take each part as a record, put [] after '{path}' in --field."
            )


def _joined(parts: list[Any], counts: Counter[str]) -> str | None:
    """A text that is a list of parts, as in a chat export. None if it is some other list."""
    texts = [_text_of_part(part) for part in parts]
    if not all(isinstance(text, str) for text in texts):
        return None
    joined = "".join(texts)
    if len(texts) > 1 and not is_unspaced(joined):
        counts["lists"] += 1
        counts["lists without spaces"] += all(text == text.strip() for text in texts)
    return joined


def _text_of_part(part: Any) -> Any:
    if isinstance(part, dict) and any(key == "text" or key.endswith("type") for key in part):
        return part.get("text", "")  # a part such as {"type": "image"} adds nothing
    return part


def _clean(text: str) -> str:
    return normalise(text.encode(errors="replace").decode())  # JSON allows half an emoji


def has_field(path: str, head: list[Fields]) -> bool:
    """Whether those records have the field, in any spelling that `--field` accepts."""
    return bool(path) and _has_field(_as_the_file_spells(path, head), head)


def _has_field(path: str, head: list[Fields]) -> bool:
    items = (scopes for fields in head for scopes in items_along(path, [Scope("", fields)]))
    return any(value_at(path, scopes) is not ABSENT for scopes in items)


def _as_the_file_spells(path: str, head: list[Fields]) -> str:
    """The file's own path, where that differs from the user's only in letter case."""
    known = {key for fields in head for key in fields}
    known.update(paths_holding(_LABEL_KINDS, head))
    if path in known:
        return path
    # In a file that is one list, each item is already a record, so a leading [] is not needed.
    short = "text" if path == "[]" else path.removeprefix("[].")
    alike = [other for other in known if other.lower() == short.lower()]
    if len(alike) == 1:
        return alike[0]
    return path if _has_field(path, head) and not _has_field(short, head) else short


def _longest_fields(head: list[Fields], keys: set[str]) -> list[str]:
    """The keys that hold over a quarter as much text as the longest. Ids and labels hold less."""
    lengths = {}
    for key in keys:
        text = "".join(fields[key] for fields in head if isinstance(fields.get(key), str))
        if any(character.isalpha() for character in text):
            lengths[key] = len(text)
    values = [value for fields in head for value in fields.values()]
    nested_length = sum(len(str(value)) for value in values if isinstance(value, list | dict))
    longest = max([nested_length, *lengths.values()])
    return [key for key, length in lengths.items() if length > longest / 4]


def _choices(lengths: Counter[str]) -> str:
    paths = _listed(lengths)
    return f"Choose one with --field: {paths}." if paths else "None of its fields holds text."


def _listed(lengths: Counter[str]) -> str:
    """The 30 paths with the most text, in the order of the file."""
    longest = dict(lengths.most_common(30))
    return ", ".join(path[:200] for path in lengths if path in longest)


def items_along(path: str, scopes: list[Scope]) -> Iterator[list[Scope]]:
    """For each item of the path's lists, the scopes from the record down to that item.

    If the path has no list, or the record lacks it, the record is the only item.
    """
    prefix, value = scopes[-1]
    remaining = path[len(prefix) :]
    key, brackets, after = remaining.partition("[]")
    is_a_key = isinstance(value, dict) and remaining in value  # a key may have [] in its name
    items = _follow(key, value) if brackets and not is_a_key else None
    if isinstance(items, dict):
        items = list(items.values())
    if not isinstance(items, list):
        yield scopes
        return
    prefix += f"{key}[]." if after.startswith(".") else f"{key}[]"
    for item in items:
        yield from items_along(path, [*scopes, Scope(prefix, item)])


def value_at(path: str, scopes: list[Scope]) -> Any:
    """The path's value in the innermost scope that has one, or ABSENT."""
    for prefix, value in reversed(scopes):
        if path.startswith(prefix):
            found = _follow(path[len(prefix) :], value)
            if found is not ABSENT:
                return found
    return ABSENT


def _follow(path: str, value: Any) -> Any:
    """The value at a path without lists. A key may have dots in its name: longer keys win."""
    if not path:
        return value
    if not isinstance(value, dict):
        return ABSENT
    if path in value:
        return value[path]
    key = path.rpartition(".")[0]
    while key:
        if key in value:
            found = _follow(path[len(key) + 1 :], value[key])
            if found is not ABSENT:
                return found
        key = key.rpartition(".")[0]
    return ABSENT


def _is_collection(value: dict[str, Any]) -> bool:
    """Whether its keys are the ids of items, and not the names of fields."""
    ids = [key for key in value if _ID.match(key)]
    nested = [inner for inner in value.values() if isinstance(inner, dict | list)]
    return len(ids) > len(value) / 2 or len(nested) == len(value) > _MOST_NAMED_PARTS


def paths_holding(kinds: tuple[type, ...], records: Sequence[Any]) -> Counter[str]:
    """Each path that leads to values of those types, with the total length of its values."""
    lengths: Counter[str] = Counter()

    def visit(path: str, value: Any, depth: int) -> None:
        is_one_of_many_records = depth == 0 and len(records) > 1
        if isinstance(value, dict) and not is_one_of_many_records and _is_collection(value):
            value = list(value.values())
        if isinstance(value, kinds):
            lengths[path] += len(str(value))
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            for key, inner in value.items():
                visit(f"{path}.{key}" if depth else key, inner, depth + 1)
        elif isinstance(value, list) and depth < _MAX_DEPTH:
            for inner in value[:_EXAMINED_ITEMS]:
                visit(f"{path}[]", inner, depth + 1)

    for record in records:
        visit("", record, 0)
    # A field that is a string in one record and a list in another is a text made of parts.
    # Its parts are not offered as fields.
    parts = [path for path in lengths if "[]" in path and path.rpartition("[]")[0] in lengths]
    for path in parts:
        del lengths[path]
    return lengths
