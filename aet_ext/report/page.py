"""A run as one HTML page, with no script and nothing fetched from elsewhere."""

from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import msgspec

from .. import __version__
from ..config.schema import ImageSettings
from ..runs.folder import RunFolder
from . import curves
from .pictures import shown_channels

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(kw_only=True)
class Sections:
    """A task's part of the page: a `template` that extends page.html, which gets this object as `found`."""

    template: Path = _TEMPLATES / "page.html"
    notes: list[str] = field(default_factory=list)


def page(run: RunFolder, found: Sections, about_images: list[str], gauges: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([found.template.parent, _TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "commas": "{:,}".format}
    rows = run.checkpoints.metrics()
    return environment.get_template(found.template.name).render(
        name=run.path.resolve().name,
        config=run.config,
        plan=run.record.plan,
        settings=msgspec.json.format(msgspec.json.encode(run.config)).decode(),
        step=run.checkpoints.step(),
        charts=curves.charts(rows, gauges),
        frame=curves,
        found=found,
        about_images=[*about_images, *_channels_shown(run.config.images)],
        version=__version__,
    )


def _channels_shown(images: ImageSettings) -> list[str]:
    numbers = images.bands or range(1, images.channels + 1)
    if not images.bands and images.channels in (1, 3):
        return []
    red, green, blue = (numbers[channel] for channel in shown_channels(images.channels))
    return [f"pictures show the channels {red}, {green} and {blue} as red, green and blue"]
