import numpy as np
import pytest

from aet_ext.config.schema import ImageSettings
from aet_ext.images.decode import decode
from aet_ext.images.decode.samples import Samples

onnxruntime = pytest.importorskip("onnxruntime")
onnx_reading = pytest.importorskip("aet_ext.export.onnx_reading")

KINDS = {
    "colour": {"channels": 3},
    "grey": {"channels": 1},
    "bands": {"channels": 2, "bands": (5, 2), "band_count": 5},
    "deep": {"channels": 1, "dtype": "uint16", "low": (9.0,), "high": (4e3,), "fill": (50.0,), "no_data": 7},
}


@pytest.mark.parametrize("whole", [True, False], ids=["padded", "cropped"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_gives_the_pixels_that_the_commands_read(kind, whole):
    settings, rng = ImageSettings(size=(24, 33), whole=whole, **KINDS[kind]), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(onnx_reading.reading_graph(settings, 10, 18).SerializeToString())
    format, is_deep = settings.format(), kind == "deep"
    for size in [(24, 33), (1, 1), (1, 900), (700, 40), (48, 66), (24, 40), *rng.integers(3, 200, (60, 2))]:
        shape = (1, format.given_channels, *size)
        images = rng.integers(4096 if is_deep else 256, size=shape, dtype=format.stored_type)
        levels = np.rint(session.run(None, {"images": images})[0][0] * np.iinfo(format.stored_type).max)
        # Sums in another order may tip one of 65,535 levels.
        assert abs(levels - decode(Samples(images[0]), format).pixels).max() <= is_deep, size
