"""No flag is ignored in silence: where one can have no effect, the command says why."""

from collections.abc import Collection, Iterable

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.group import Given, flag

ENCODING_FLAGS = ("encoding", "encoding_errors")
SELECTING_FLAGS = ("field", "extract", "exclude")  # they choose which text of a file is read
MACHINE_FLAGS = ("threads", "device")


def warn_of_idle_flags(given: Collection[str], names: Iterable[str], reason: str) -> None:
    """Warn of each of `names` that the user has given."""
    for name in names:
        if name in given:
            warn(f"{flag(name)} has no effect: {reason}.")


def warn_of_idle_sampling_flags(given: Given) -> None:
    """`given` may also hold `seed` and `beam`."""
    if "beam" in given:
        reason = "--beam lists the likeliest continuations, and draws nothing at random"
        warn_of_idle_flags(given, ["count", "temperature", "top_k", "top_p", "seed"], reason)
        warn_of_idle_flags(given, ["unique"], "--beam never lists a text twice")
    if given.get("temperature") == 0:
        reason = "--temperature 0 always takes the likeliest token"
        warn_of_idle_flags(given, ["top_k", "top_p", "seed"], reason)
    if given.get("top_k") == 1:
        reason = "--top-k 1 leaves only one token"
        warn_of_idle_flags(given, ["temperature", "top_p", "seed"], reason)
    if given.get("pattern") == "":
        warn_of_idle_flags(given, ["pattern"], "it is empty")
