import pytest
import torch
from torch import nn

from stablefit.torch import saliency


def test_a_linear_model_shows_its_coefficients():
    linear, images = nn.Linear(12, 3), torch.randn(5, 3, 2, 2)
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), linear)
    sizes = linear.weight.detach().reshape(3, 3, 2, 2).abs().amax(dim=1)
    with torch.inference_mode():
        assert torch.equal(saliency(model, images), sizes[linear(images.flatten(1)).argmax(dim=1)])
    assert torch.equal(saliency(model, images, target=2), sizes[[2] * 5])
    assert model[1].training and linear.weight.grad is None
    with pytest.raises(ValueError, match="target must be a class from 0 to 2"):
        saliency(model, images, target=3)
