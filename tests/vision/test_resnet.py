"""The residual networks are torchvision's."""

import pytest
from both import assert_same, outcome

import microtorch
from microtorch import vision
from microtorch.vision import models


@pytest.mark.parametrize(
    "build",
    [
        lambda models: models.resnet18(num_classes=7),
        lambda models: models.resnet.ResNet(
            models.resnet.Bottleneck, [1, 2, 1, 1], 3, True, 2, 8, replace_stride_with_dilation=[True, False, False]
        ),
    ],
)
def test_seeded_weights_and_results(torch, torchvision, build):
    def run(library, tv):
        model = build(tv.models).eval()
        return repr(model), dict(model.state_dict()), model(library.rand(2, 3, 32, 32))

    got, want = outcome(microtorch, lambda: run(microtorch, vision)), outcome(torch, lambda: run(torch, torchvision))
    assert "layer2.0.downsample.1.running_var" in got[1]
    assert_same(got, want)


@pytest.mark.parametrize("name", ["resnet34", "resnet50"])
def test_the_deeper_ones_have_the_same_layers(torchvision, name):
    assert repr(getattr(models, name)()) == repr(getattr(torchvision.models, name)())


@pytest.mark.parametrize(
    "options", [{"pretrained": True}, {"weights": "IMAGENET1K_V1"}, {"weights": models.ResNet18_Weights.DEFAULT}]
)
def test_pretrained_weights_are_refused(options):
    with pytest.raises(NotImplementedError, match=r"does not download.*load_state_dict"):
        models.resnet18(**options)
