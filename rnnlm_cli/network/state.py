"""What the network remembers between two tokens. Its arrays are numpy's or torch's."""

from collections.abc import Callable
from typing import Any, NamedTuple

NO_TOKEN = -1  # stands among the recent ids for a place before the text began


class NetworkState(NamedTuple):
    """The second axis of every part is the batch."""

    recent_ids: Any  # `[order - 1, batch]` last inputs, oldest first, for the lookup tables
    h: Any  # `[layers, batch, hidden]`
    c: Any = None  # the same shape. Only an LSTM has it

    @property
    def cell_parts(self) -> tuple[Any, ...]:
        """What the cells hand from one step to the next."""
        return (self.h,) if self.c is None else (self.h, self.c)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.recent_ids, *self.cell_parts

    def map(self, function: Callable[[Any], Any]) -> "NetworkState":
        return NetworkState(*map(function, self.parts))
