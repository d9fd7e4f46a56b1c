import torch

from uwsep.training.muon import Muon


def test_muon_matches_pytorch_on_flattened_convolution():
    torch.manual_seed(0)
    actual = torch.zeros(48, 8, 3, 3, requires_grad=True)
    expected = torch.zeros(48, 72, requires_grad=True)
    options = {"momentum": 0.9, "lr": 0.1, "weight_decay": 0.1}
    optimisers = (
        Muon([actual], **options),
        torch.optim.Muon([expected], adjust_lr_fn="match_rms_adamw", **options),
    )
    for gradient in torch.randn(3, 48, 72):
        actual.grad, expected.grad = gradient.view(actual.shape).clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * expected.norm()
