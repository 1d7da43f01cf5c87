"""Why some runs cannot be compared with each other."""

from collections.abc import Callable, Hashable

from rnnlm_cli.insight.findings import Findings
from rnnlm_cli.settings.group import flag
from rnnlm_cli.settings.training import FAIR_SIZE_RATIO

_FAIR_TOKENS_RATIO = 1.05
_FAIR_DROPOUT_GAP = 0.1
_METHODS = ("layers", "textbook", "optimizer", "schedule", "bptt")


def objections(runs: list[Findings]) -> list[str]:
    """Whole sentences, and none if the comparison is fair."""
    networks = [run for run in runs if run.run.record.kind == "recurrent"]
    found = _to_the_figures(runs)
    if len(networks) > 1:
        reasons = _to_the_networks(networks)
        if reasons:
            several_cells = _differ(networks, lambda run: run.settings["cell"])
            question = "which cell is better" if several_cells else "what one setting changes"
            found.append(f"The networks do not show {question}, because {'; '.join(reasons)}.")
    return found


def _to_the_figures(runs: list[Findings]) -> list[str]:
    with_text = [run for run in runs if run.run.held_out_path("valid").exists()]
    if _differ(with_text, lambda run: run.run.held_out_path("valid").read_bytes()):
        return ["These runs have different validation texts, so no figure can be compared."]
    found = []
    if _differ(runs, lambda run: run.run.record.fingerprints.get("train")):
        found.append("These runs were trained on different texts.")
    if _differ(runs, lambda run: bool(run.tokenizer.lowercase)):
        found.append("Only some of them ignore letter case, which makes a text easier to predict.")
    elif _differ(runs, lambda run: tuple(run.tokenizer.tokens)):
        found.append("Their tokens differ, so compare bits per character, and not perplexity.")
    if _differ(runs, lambda run: run.settings["sequence"]):
        found.append("They cut the text into different sequences, so they see different contexts.")
    return found


def _to_the_networks(runs: list[Findings]) -> list[str]:
    reasons = []
    summaries = [run.run.record.summary for run in runs if run.run.record.summary]
    if len(summaries) < len(runs):
        reasons.append("not all of them have finished training")
    sizes = [summary.parameters for summary in summaries] or [1]
    if max(sizes) > FAIR_SIZE_RATIO * min(sizes):
        reasons.append(f"they have from {min(sizes):,} to {max(sizes):,} parameters")
    tokens = [summary.tokens_trained for summary in summaries] or [1]
    if max(tokens) > _FAIR_TOKENS_RATIO * min(tokens):
        reasons.append(f"they were trained on from {min(tokens):,} to {max(tokens):,} tokens")
    if _differ(runs, lambda run: tuple(run.run.record.paths.get("init_from", ()))):
        reasons.append("some began from a trained model")
    if _differ(runs, lambda run: run.settings["cell"]):
        if any(run.settings.get("lookup_rows") for run in runs):
            reasons.append("lookup tables do much of the predicting")
        if any(run.settings.get("with_ngram") for run in runs):
            reasons.append("an n-gram part does some of the predicting")
        names = [n for n in _METHODS if len({run.settings.get(n) for run in runs}) > 1]
        dropouts = [run.settings["dropout"] for run in runs]
        if max(dropouts) - min(dropouts) > _FAIR_DROPOUT_GAP:
            names.append("dropout")
        if names:
            reasons.append(f"they also differ in {', '.join(map(flag, names))}")
    return reasons


def _differ(runs: list[Findings], fact: Callable[[Findings], Hashable]) -> bool:
    return len(set(map(fact, runs))) > 1
