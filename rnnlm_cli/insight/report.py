"""One self-contained HTML page about one run or several."""

from pathlib import Path

import jinja2

from rnnlm_cli.events import Watcher
from rnnlm_cli.insight.charts import charts, colour
from rnnlm_cli.insight.comparability import objections
from rnnlm_cli.insight.findings import Findings, examine
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.normalise import harmless


def is_our_report(path: Path) -> bool:
    """Every release has begun its page in this way."""
    with path.open("rb") as file:
        beginning = file.read(1000)
    return b"default-src 'none'" in beginning and b"<title>rnnlm report: " in beginning


def examine_all(
    paths: list[Path], passage: Path | None, using: Using, watcher: Watcher
) -> list[Findings]:
    runs = [Run.open(path, "recurrent", "ngram") for path in paths]
    warn_of_idle_flags(using.flags(), is_ngram=all(run.record.kind == "ngram" for run in runs))
    findings = []
    for run in runs:
        watcher.note(f"Examining {run.path}.")
        findings.append(examine(run, passage, using, watcher))
    return findings


def render_report(findings: list[Findings], is_model_written: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rnnlm_cli.insight", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        runs=findings,
        charts=charts(findings),
        colour=colour,
        setting_names=list(dict.fromkeys(name for run in findings for name in run.settings)),
        objections=objections(findings),
        is_model_written=is_model_written,
    )
    return harmless(page)
