"""Every method is a plain, well-behaved `nn.Module`."""

import copy
import pickle

import pytest
import torch
from torch import nn

from aet_ext import AET, AVT, SAT
from aet_ext.models import (
    DAT,
    ContrastiveAET,
    MeanTeacher,
    Posterior,
    PseudoLabelSAT,
    RotNet,
    Small,
    Supervised,
)
from aet_ext.transforms import Preprocessing

METHODS = {
    "aet": lambda: AET(Small(width=4)),
    "avt": lambda: AVT(Small(width=4)),
    "sat": lambda: SAT(3, Small(width=4)),
    "supervised": lambda: Supervised(3, Small(width=4)),
    "dense": lambda: Supervised(
        3, Small(width=4), preprocessing=Preprocessing(size=(16, 16)), hidden_layers=2
    ),
    "dat": lambda: DAT(3, Small(width=4)),
    "rotnet": lambda: RotNet(Small(width=4)),
    "mean-teacher": lambda: MeanTeacher(3, Small(width=4)),
    "contrastive-aet": lambda: ContrastiveAET(Small(width=4)),
    "no up": lambda: ContrastiveAET(Small(width=4), upright=False),
    "pseudo-label-sat": lambda: PseudoLabelSAT(3, Small(width=4)),
    "pseudo-labels alone": lambda: PseudoLabelSAT(3, Small(width=4), turned_share=0),
}
IMAGES = torch.randint(256, (6, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=METHODS)
def make(request):
    torch.manual_seed(0)
    return METHODS[request.param]


def step(model, device="cpu", call=None):
    images, labels = IMAGES.to(device), torch.arange(6, device=device) % 3
    return (model if call is None else call)(
        *[images] * model.uses_unlabeled, *[images, labels] * model.uses_labels
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_every_trained_parameter_gets_a_finite_gradient(make, autocast, device):
    model = make().to(device)
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
        loss = step(model, device).loss
    loss.backward()
    assert loss.dtype == torch.float32
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad.isfinite().all(), name


def test_eval_mode_gives_one_answer_whatever_else_is_in_the_batch(make):
    model = make()
    step(model)
    model.eval()
    for use in [model.encode] + ([model.predict] if model.uses_labels else []):
        assert torch.equal(use(IMAGES), use(IMAGES))
        torch.testing.assert_close(use(IMAGES[2:3]), use(IMAGES)[2:3])
        torch.testing.assert_close(use(IMAGES / 255), use(IMAGES))


def test_models_survive_copying_saving_and_casting(make):
    model = make()
    step(model)
    loaded = make()
    loaded.load_state_dict(model.state_dict())
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
        assert torch.equal(other.eval().encode(IMAGES), model.eval().encode(IMAGES))
    double = copy.deepcopy(model).to(torch.float64)
    torch.testing.assert_close(double.encode(IMAGES), model.encode(IMAGES).double(), atol=1e-5, rtol=1e-5)
    assert step(double.train()).loss.dtype == torch.float64


def test_the_interface_s_examples_run_as_written():
    images = torch.rand(2, 3, 32, 32)
    model = AVT()
    model(images).loss.backward()
    assert model.encode(images).shape == (2, 192, 8, 8)
    model = SAT(num_classes=10)
    model(images, images, torch.tensor([1, 9])).loss.backward()
    torch.testing.assert_close(model.predict(images).sum(1), torch.ones(2))


def test_a_step_runs_on_the_kernels():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(AVT(Small(width=4))).loss.backward()
    ours = " ".join(event.key for event in profile.key_averages() if event.key.startswith("aet_ext::"))
    for kernel in ("homography", "sample_views", "reparameterize", "gaussian_nll"):
        assert kernel in ours


def two_compiled_steps(name):
    model = METHODS[name]()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    first, second = (step(model, call=compiled) for _ in range(2))
    second.loss.backward()
    return model, first, second


@pytest.mark.slow
@pytest.mark.parametrize("name", ["avt", "sat"])
def test_a_step_compiles_as_one_graph(name):
    model, first, second = two_compiled_steps(name)
    assert not torch.equal(first.pair.target, second.pair.target)
    assert model.decoder.head.weight.grad.any()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "term"), [("no up", "relative_turn"), ("pseudo-label-sat", "turn")])
def test_a_step_on_strong_views_compiles_as_one_graph(name, term):
    model, first, second = two_compiled_steps(name)
    assert first.terms[term] != second.terms[term]
    assert all(parameter.grad.any() for parameter in model.turn_decoder.parameters())


def test_a_custom_decoder_takes_the_two_representations():
    class Difference(nn.Linear):
        def forward(self, before, after):
            return Posterior(*super().forward((after - before).mean((2, 3))).chunk(2, dim=1))

    model = AVT(Small(width=4), decoder=Difference(8, 16))
    model(IMAGES).loss.backward()
    assert model.decoder.weight.grad.any()
    with pytest.raises(TypeError, match="must return a Posterior"):
        AET(Small(width=4), decoder=nn.CosineSimilarity())(IMAGES)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: AVT(Small(), likelihood_scale=-1), ValueError, "likelihood_scale"),
        (lambda: MeanTeacher(3, Small(), input_noise=torch.nan), ValueError, "input_noise"),
        (lambda: Preprocessing(std=(1, 1, torch.nan)), ValueError, "finite"),
        (lambda: AET(Small(), preprocessing={"padding": 2}), TypeError, "must be a Preprocessing"),
        (lambda: AET(Small()).features(IMAGES, "block2"), TypeError, "list of names"),
        (lambda: setattr(AET(Small()), "preprocessing", Preprocessing()), AttributeError, "preprocessing"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(call, error, message):
    with pytest.raises(error, match=message):
        call()
