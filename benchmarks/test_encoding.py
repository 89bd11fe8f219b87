"""From JPEG files to DINOv2's features, against a few lines of timm in float32. Neither has a worker.

Both networks are ready before the clock starts, and ours starts each round with empty caches.
For an AVX2 processor, set `ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2`.
"""

import shutil
import time
from functools import partial

import pytest
import timm
import torch
from PIL import Image

import aet_ext
from aet_ext.features.pretrained import PretrainedFeatures
from aet_ext.images import load_images
from aet_ext.inputs.discover import find_images
from benchmarks.common import cloudy_files
from benchmarks.contenders import OURS

# How many files, their side, and the side that the default plan feeds DINOv2.
FOLDERS = [(32, 64, 112), (16, 224, 168)]
BATCH = 16
AS_FOR_MANY = {"pretrained.int8": True}  # The run learns from two images, and few get no int8.


@pytest.fixture
def device():
    return torch.device("cpu")


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: f"at{folder[2]}")
def case(request, tmp_path_factory):
    (count, side, fed), root = request.param, tmp_path_factory.mktemp("encoding")
    files = cloudy_files(root / "images", count, side)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AET_CACHE", str(root / "cache"))
        patch.setenv("AET_WORKERS", "0")
        run = aet_ext.train(files[:2], root / "run", upright=False, settings=AS_FOR_MANY, device="cpu")._open
        assert run.config.pretrained.size == (fed, fed)
        yield (
            run,
            files,
            root / "cache",
            f"{count} JPEGs of {side}x{side} to DINOv2's features at {fed}x{fed}",
        )


def with_ours(run, files, cache, way="compute", **options):
    source, form = run.pretrained(), run.config.images.format()
    function = partial(getattr(source, way), **options)

    def encode():
        shutil.rmtree(cache)
        return source.of(load_images(find_images(files[0].parent).train, form), function)

    return encode


def with_timm(run, files, _):
    settings = run.config.pretrained
    network = timm.create_model(settings.name.removeprefix("timm:"), pretrained=True, img_size=settings.size)
    prepare = timm.data.create_transform((3, *settings.size), crop_pct=1.0)
    batches = [files[start : start + BATCH] for start in range(0, len(files), BATCH)]
    network.eval()

    @torch.inference_mode()
    def encode():
        views = (torch.stack([prepare(Image.open(file).convert("RGB")) for file in each]) for each in batches)
        return torch.cat([network(batch) for batch in views])

    return encode


CONTENDERS = {
    OURS: with_ours,
    f"{OURS}, as views are": partial(with_ours, way="roughly"),
    f"{OURS}, exactly": partial(with_ours, exact=True),
    "timm, float32": with_timm,
}


@pytest.mark.parametrize("contender", CONTENDERS)
def test_encoding(measure, remark, case, contender):
    run, files, cache, title = case
    measure(title, contender, CONTENDERS[contender](run, files, cache), 5)
    if contender == OURS:
        ready, start = run.pretrained(), time.perf_counter()
        PretrainedFeatures(ready.backbone, run.config, ready.recipe)._engine(
            torch.device("cpu"), ready.precision
        )
        remark(f"{title}: in {ready.precision}, which takes {time.perf_counter() - start:.2f} s to prepare")
