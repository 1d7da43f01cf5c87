"""The text, and any label, of each record."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.text.labels import LabelField, Labelled
from rnnlm_cli.text.normalise import is_unspaced, normalise
from rnnlm_cli.text.records.paths import ABSENT, Scope, items_along, paths_holding, value_at

HEAD_RECORDS = 200  # the first records of a file, from which its layout is learnt
REPEATED = object()  # the value of a column whose name is ambiguous
_BLOCK_CHARACTERS = 1_000_000
_GIVE_UP_AFTER = 100_000  # records without the field, at the start of a file
_LABEL_KINDS = (str, int, float, bool)
Fields = dict[str, Any]


class Record(NamedTuple):
    place: str  # in the file, such as "line 7"
    fields: Fields
    lines: range = range(0)  # counted from 1. For Parquet and whole JSON, its own number
    heading_lines: range = range(0)  # those of a table's header


class FieldReader:
    """Reads the text and label of records, one file after another, and counts what they lack."""

    def __init__(
        self,
        field: str,
        label: LabelField | None,
        note: Callable[[str], None] | None,
        usual_field: str = "",
        some_file_has_it: bool = False,
    ) -> None:
        """Without a `field`, `usual_field` is read from the files that have it.

        The others give their obvious text field, or only one named 'text' if `some_file_has_it`.
        """
        self._field = field
        self._usual_field = usual_field
        self._some_file_has_it = some_file_has_it
        self._label = label
        self._note = note
        self._text_path = ""  # as the latest file spells it
        self._label_path = ""
        self._records = 0
        self._found_field = False
        self._files_without_field: dict[str, Counter[str]] = {}  # with the paths that they do have
        self._without_text = 0
        self._without_label = 0
        self._joined_lists = 0
        self._joined_without_spaces = 0

    def texts(self, records: Iterator[Record], name: str) -> Iterator[list[str | None]]:
        """One file's normalised texts, in blocks. A record that is left out gives None."""
        return _in_blocks(text for _, text in self.texts_with_records(records, name))

    def texts_with_records(
        self, records: Iterator[Record], name: str
    ) -> Iterator[tuple[Record, str | None]]:
        first_records = list(itertools.islice(records, HEAD_RECORDS))
        if not first_records:
            return
        head = [record.fields for record in first_records]
        self._choose_paths(head, name)
        yield from self._read(itertools.chain(first_records, records), name, head)

    def _choose_paths(self, head: list[Fields], name: str) -> None:
        if self._label:
            self._label_path = _as_the_file_spells(self._label.path, head)
        if self._field:
            self._text_path = _as_the_file_spells(self._field, head)
            return
        path = _as_the_file_spells(self._usual_field, head)
        why = f"the field of {name} that the run was trained on"
        if not has_field(path, head):
            if self._some_file_has_it and not has_field("text", head):
                self._text_path = path
                return
            path = _obvious_text_field(head, name, self._label_path)
            why = f"the obvious text field of {name}"
        if self._note and path != self._text_path:
            self._note(f"Reading '{path}', {why}. --field names another.")
        self._text_path = path

    def _read(
        self, records: Iterable[Record], name: str, head: list[Fields]
    ) -> Iterator[tuple[Record, str | None]]:
        label = self._label if self._label and not self._label.overruled else None
        records_before = self._records
        without_text_before = self._without_text
        found_field = False
        found_usable = False  # a text that also has its label, if it needs one
        for record in records:
            place = record.place
            for scopes in items_along(self._text_path, [Scope("", record.fields)]):
                self._records += 1
                value = value_at(self._text_path, scopes)
                if value is REPEATED:
                    raise InputError(
                        f"{name} has several columns named '{self._text_path}'. Rename all but one."
                    )
                text = self._text(value, f"{name}, {place}", head)
                if text is not None:
                    found_field = True
                    if label:
                        text = self._labelled(text, label, scopes, f"{name}, {place}", head)
                if text is not None:
                    found_usable = True
                yield record, text
            if not found_usable and self._records - records_before > _GIVE_UP_AFTER:
                if not found_field:
                    raise InputError(f"{name} has no field '{self._field}'. {_text_choices(head)}")
                break
        if not found_field:  # an export has lists of users and the like beside its texts
            self._files_without_field[name] = paths_holding((str,), head)
            self._records = records_before
            self._without_text = without_text_before
            return
        self._found_field = True
        if label and not found_usable:
            raise InputError(f"{name} has no labels in '{label.path}'. {_label_choices(head)}")

    def _text(self, value: Any, where: str, head: list[Fields]) -> str | None:
        """None if the record lacks the field. A null is an empty text."""
        if value is ABSENT or value is None:
            self._without_text += 1
            return None if value is ABSENT else ""
        if isinstance(value, list):
            value = self._joined(value)
        elif self._text_path.endswith("[]"):
            value = _text_of_part(value)
        if isinstance(value, bytes):
            raise InputError(
                f"{where}: '{self._text_path}' holds bytes that are not valid text. If it is "
                "text, name its encoding with --encoding. If not, choose another --field."
            )
        if not isinstance(value, str):
            raise InputError(f"{where}: '{self._text_path}' is not text. {_text_choices(head)}")
        return _clean(value)

    def _joined(self, parts: list[Any]) -> str | None:
        """A text that is a list of parts, as in a chat export. None if it is some other list."""
        texts = [_text_of_part(part) for part in parts]
        if not all(isinstance(text, str) for text in texts):
            return None
        joined = "".join(texts)
        if len(texts) > 1 and not is_unspaced(joined):
            self._joined_lists += 1
            if all(text == text.strip() for text in texts):
                self._joined_without_spaces += 1
        return joined

    def _labelled(
        self, text: str, field: LabelField, scopes: list[Scope], where: str, head: list[Fields]
    ) -> Labelled | None:
        """None if the record has no label, and is left out."""
        path = self._label_path
        value = value_at(path, scopes)
        if isinstance(value, _LABEL_KINDS):
            label = " ".join(_clean(str(value)).split())
            if label:
                return Labelled(text, label.lower() if isinstance(value, bool) else label)
        elif value is not ABSENT and value is not None:
            raise InputError(f"{where}: '{path}' is not one label. {_label_choices(head)}")
        if text:
            if not field.skips_unlabelled:
                raise InputError(f"{where}: there is no label in '{path}'. {field.remedy}")
            self._without_label += 1
        return None

    def require_field(self) -> None:
        """After the last file: some file of records must have had the field."""
        names = list(self._files_without_field)
        if not names or self._found_field:
            return
        lengths: Counter[str] = Counter()
        for paths in self._files_without_field.values():
            lengths.update(paths)
        verb = "has" if len(names) == 1 else "have"
        field = self._field or self._usual_field
        raise InputError(f"{some_of(names)} {verb} no field '{field}'. {_choices(lengths)}")

    def report(self) -> None:
        if self._files_without_field:
            names = some_of(list(self._files_without_field))
            field = self._field or self._usual_field
            warn(f"These files have no field '{field}', and are left out: {names}.")
        path = self._text_path
        of_all = f"of the {self._records:,} records"
        if self._without_text:
            warn(f"{self._without_text:,} {of_all} have no '{path}', so they give no text.")
        if self._without_label and self._label:
            warn(
                f"{self._without_label:,} {of_all} have no '{self._label.path}', and are left out."
            )
        if self._joined_without_spaces > self._joined_lists / 2:
            warn(
                f"'{path}' holds lists, whose parts are joined with no space between them. "
                f"To take each part as a record, put [] after '{path}' in --field."
            )


def _in_blocks(texts: Iterator[str | None]) -> Iterator[list[str | None]]:
    # The first block is never cut short: `as_chunks` learns from it whether records span lines.
    yield list(itertools.islice(texts, HEAD_RECORDS))
    block: list[str | None] = []
    characters = 0
    for text in texts:
        block.append(text)
        characters += len(text or "")
        if len(block) == HEAD_RECORDS or characters > _BLOCK_CHARACTERS:
            yield block
            block = []
            characters = 0
    yield block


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


def _obvious_text_field(head: list[Fields], name: str, label_path: str) -> str:
    """The field named 'text', or else the only one that holds much text."""
    keys = {key for fields in head for key in fields if key != label_path}
    found = [key for key in keys if key.lower() == "text"] or _longest_fields(head, keys)
    if len(found) != 1:
        raise InputError(f"{name} has no single obvious text field. {_text_choices(head)}")
    return found[0]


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


def _text_choices(head: list[Fields]) -> str:
    return _choices(paths_holding((str,), head))


def _choices(lengths: Counter[str]) -> str:
    paths = _listed(lengths)
    return f"Choose one with --field: {paths}." if paths else "None of its fields holds text."


def _label_choices(head: list[Fields]) -> str:
    return f"These fields have single values: {_listed(paths_holding(_LABEL_KINDS, head))}."


def _listed(lengths: Counter[str]) -> str:
    """The 30 paths with the most text, in the order of the file."""
    longest = dict(lengths.most_common(30))
    return ", ".join(path[:200] for path in lengths if path in longest)
