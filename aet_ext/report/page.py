"""A run as one HTML page, with no script and nothing fetched from elsewhere."""

from pathlib import Path

import jinja2
import msgspec
import torch

from .. import __version__
from .._support import messages
from ..runs.folder import Run
from ..training.monitor import warnings
from . import curves
from .findings import Findings, examine


def page(run: Run, device: torch.device, data: Path | None, labels: Path | None, *, skip_bad: bool) -> str:
    """`data` and `labels` are by default those that the run was trained on."""
    model, source = run.model(), run.record.source
    if data is None and labels is None and source.labels:
        labels = Path(source.labels)
    if data is None and not Path(source.data).exists():
        note = f"{source.data} is gone, so only the curves are shown. Name its new place: aet report RUN DATA"
        found = Findings([note])
    else:
        found = examine(run, model, device, data or Path(source.data), labels, skip_bad or source.skip_bad)

    step, rows = run.checkpoints.step(), run.checkpoints.metrics()
    if not run.finished:
        found.notes.append(f"The run is not finished: at step {step:,} of {run.config.training.steps:,}.")
    for last in [row for row in rows if "rank" in row][-1:]:
        found.notes += warnings(last)
    for note in found.notes:
        messages.note(note)
    return _template().render(
        name=run.folder.resolve().name,
        config=run.config,
        settings=msgspec.json.format(msgspec.json.encode(run.config)).decode(),
        step=step,
        charts=curves.charts(rows),
        frame=curves,
        found=found,
        version=__version__,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "commas": "{:,}".format}
    return environment.get_template("page.html")
