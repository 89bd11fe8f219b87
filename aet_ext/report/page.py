"""A run as one HTML page, with no script and nothing fetched from elsewhere."""

from pathlib import Path

import jinja2
import msgspec
import torch

from .. import __version__
from .._support import messages
from ..config.schema import Images
from ..data.inputs import Inputs
from ..runs.build import method_of
from ..runs.folder import RunFolder
from ..training.image_settings import describe_images
from ..training.monitor import last_measurement, warnings
from . import curves
from .findings import Findings, examine
from .pictures import shown_channels


def page(run: RunFolder, device: torch.device, inputs: Inputs | None) -> str:
    model = run.model()
    if inputs is None:
        gone = f"{run.record.source.data} is gone" if run.record.source.data else "The images were in memory"
        again = messages.either("aet report RUN DATA", "run.report(data)")
        found = Findings([f"{gone}, so only the curves are shown. Name the images again: {again}"])
    else:
        found = examine(run, model, device, inputs)

    step, rows = run.checkpoints.step(), run.checkpoints.metrics()
    if not run.finished:
        found.notes.append(f"The run is not finished: at step {step:,} of {run.config.steps:,}.")
    if last := last_measurement(rows):
        found.notes += warnings(last, method_of(run.config))
    for note in found.notes:
        messages.warn(note)
    return _template().render(
        name=run.path.resolve().name,
        config=run.config,
        settings=msgspec.json.format(msgspec.json.encode(run.config)).decode(),
        step=step,
        charts=curves.charts(rows, method_of(run.config).gauges if rows else {}),
        frame=curves,
        found=found,
        features_saw_labels=bool(run.learned_by_network()),
        about_images=[*describe_images(run.config), *_channels_shown(run.config.images)],
        version=__version__,
    )


def _channels_shown(images: Images) -> list[str]:
    numbers = images.bands or range(1, images.channels + 1)
    if not images.bands and images.channels in (1, 3):
        return []
    red, green, blue = (numbers[channel] for channel in shown_channels(images.channels))
    return [f"pictures show the channels {red}, {green} and {blue} as red, green and blue"]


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
