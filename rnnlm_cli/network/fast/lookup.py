"""Finding lookup rows through `lookup.c`."""

from torch import Tensor

from rnnlm_cli.network.fast.compiled import call


def find_rows(all_ids: Tensor, places: Tensor, listed: Tensor) -> Tensor:
    """`[order - 1 + time, batch]` ids to the `[time, batch, order]` rows of their n-grams."""
    order = len(places)
    rows = all_ids.new_empty(len(all_ids) - order + 1, all_ids.shape[1], order)
    call("find_rows", *rows.shape, len(listed), all_ids.contiguous(), places, listed, rows)
    return rows
