import pytest
import torch

# Tests compare a GPU's results with the CPU's, and TF32 keeps only three digits.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)
