"""Cells that a spreadsheet would run as formulas."""

import re

# It allows for a ' that the text itself has, so that `restored` can tell ours from that one.
_FORMULA = re.compile(r"['\s]*[=+\-@]")


def defused(text: str) -> str:
    """With a ' before whatever a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(cell: str) -> str:
    """The text that `defused` made the cell from."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
