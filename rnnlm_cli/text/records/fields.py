"""The text, and any label, of each record."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.text.labels import LabelField, Labelled
from rnnlm_cli.text.normalise import is_unspaced, normalise
from rnnlm_cli.text.records.paths import ABSENT, Scopes, items_along, paths_holding, value_at

HEAD_RECORDS = 200
REPEATED = object()  # the value of a column whose name is ambiguous
Record = tuple[str, dict[str, Any]]  # with its place in the file
_PATIENCE = 100_000  # records without the field, at the start of a file
_LABEL_KINDS = (str, int, float, bool)


class FieldReader:
    """For several files in turn. It counts what they lack."""

    def __init__(
        self, field: str, label: LabelField | None, note: Callable[[str], None] | None
    ) -> None:
        self._field, self._note, self._label_path = field, note, label.path if label else ""
        self._label = None if label and label.overruled else label
        self._counts: Counter[str] = Counter()
        self._path = ""

    def texts(self, records: Iterator[Record], name: str) -> Iterator[list[str | None]]:
        """Normalised, and some at a time. A record that is left out gives None."""
        first = list(itertools.islice(records, HEAD_RECORDS))
        if not first:
            return
        head, label = [record for _, record in first], self._label
        label_path = self._label_path and _spelt(self._label_path, head)
        path = _spelt(self._field, head) if self._field else _obvious(head, name, label_path)
        if self._note and not self._field and path != self._path:
            self._note(
                f"Reading '{path}', the obvious text field of {name}. --field names another."
            )
        self._path, texts, size = path, list[str | None](), 0
        seen = found = labelled = 0
        for place, record in itertools.chain(first, records):
            for scopes in items_along(path, (("", record),)):
                if len(texts) == HEAD_RECORDS or (size > 1_000_000 and seen >= HEAD_RECORDS):
                    yield texts
                    texts, size = [], 0
                if (text := self._text(value_at(path, scopes))) is ABSENT:
                    raise _not_text(name, place, path, value_at(path, scopes), head)
                seen, found, size = seen + 1, found + (text is not None), size + len(text or "")
                self._counts.update(records=1, empty=value_at(path, scopes) in (ABSENT, None))
                if label and text is not None:
                    text = self._labelled(text, label_path, scopes, f"{name}, {place}", head)
                    labelled += text is not None
                texts.append(text)
            if seen > _PATIENCE and not (labelled if label else found):
                break
        if not found:
            raise InputError(f"{name} has no field '{self._field}'. {_choices(head)}")
        if label and not labelled:
            raise InputError(f"{name} has no labels in '{label.path}'. {_label_choices(head)}")
        yield texts

    def _text(self, value: Any) -> Any:
        """None if there is no such field, and ABSENT if it holds something else."""
        if value is ABSENT:
            return None
        if isinstance(value, list):
            parts = [
                p.get("text", "" if "type" in p else p) if isinstance(p, dict) else p for p in value
            ]
            if not all(isinstance(part, str) for part in parts):
                return ABSENT
            value = "".join(parts)
            if len(parts) > 1 and not is_unspaced(value):
                touching = all(part == part.strip() for part in parts)
                self._counts.update(joined=1, touching=touching)
        if not isinstance(value, str | None):
            return ABSENT
        return _clean(value or "")

    def _labelled(
        self, text: str, path: str, scopes: Scopes, place: str, head: list[Any]
    ) -> str | None:
        assert self._label
        value = value_at(path, scopes)
        if isinstance(value, _LABEL_KINDS) and (label := " ".join(_clean(str(value)).split())):
            return Labelled(text, label.lower() if isinstance(value, bool) else label)
        if not (value is ABSENT or isinstance(value, str | None)):
            raise InputError(f"{place}: '{path}' is not one label. {_label_choices(head)}")
        if text and not self._label.skips:
            raise InputError(f"{place}: there is no label in '{path}'. {self._label.remedy}")
        self._counts.update(unlabelled=bool(text))
        return None

    def report(self) -> None:
        counts = self._counts
        of_all = f"of the {counts['records']:,} records"
        if counts["empty"]:
            warn(f"{counts['empty']:,} {of_all} have no '{self._path}', so they give no text.")
        if counts["unlabelled"] and self._label:
            warn(
                f"{counts['unlabelled']:,} {of_all} have no '{self._label.path}', and are left out."
            )
        if 2 * counts["touching"] > counts["joined"]:
            warn(
                f"'{self._path}' holds lists, whose parts are joined with no space between them. "
                f"To take each part as a record, put [] after '{self._path}' in --field."
            )


def _clean(text: str) -> str:
    return normalise(text.encode(errors="replace").decode())  # JSON allows half an emoji


def _spelt(path: str, head: list[Any]) -> str:
    """As the file has it, where only the letter case differs. A file's own list needs no []."""
    known = [
        *dict.fromkeys(key for record in head for key in record),
        *paths_holding(_LABEL_KINDS, head),
    ]
    if path in known:
        return path
    path = "text" if path == "[]" else path.removeprefix("[].")
    alike = {other for other in known if other.lower() == path.lower()}
    return alike.pop() if len(alike) == 1 else path


def _obvious(head: list[Any], name: str, label: str) -> str:
    keys = list(dict.fromkeys(key for record in head for key in record if key != label))
    if not (found := [key for key in keys if key.lower() == "text"]):
        values = {k: "".join(r[k] for r in head if isinstance(r.get(k), str)) for k in keys}
        length = {key: len(text) for key, text in values.items() if any(map(str.isalpha, text))}
        nested = sum(len(str(v)) for r in head for v in r.values() if isinstance(v, list | dict))
        # Ids and labels beside a far longer field leave no doubt.
        found = [key for key in length if 4 * length[key] > max(nested, *length.values())]
    if len(found) != 1:
        raise InputError(f"{name} has no single obvious text field. {_choices(head)}")
    return found[0]


def _not_text(name: str, place: str, path: str, value: Any, head: list[Any]) -> InputError:
    if value is REPEATED:
        return InputError(f"{name} has several columns named '{path}'. Rename all but one.")
    return InputError(f"{name}, {place}: '{path}' is not text. {_choices(head)}")


def _choices(head: list[Any]) -> str:
    paths = _listed(paths_holding((str,), head))
    return f"Choose one with --field: {paths}." if paths else "None of its fields holds text."


def _label_choices(head: list[Any]) -> str:
    return f"These fields have single values: {_listed(paths_holding(_LABEL_KINDS, head))}."


def _listed(lengths: Counter[str]) -> str:
    longest = dict(lengths.most_common(30))
    return ", ".join(path[:60] for path in lengths if path in longest)
