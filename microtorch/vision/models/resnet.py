"""Residual networks. Layers are made in torchvision's order, so a seed gives the same weights."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from microtorch import nn
from microtorch.tensors import Tensor

__all__ = ["ResNet", "resnet18", "resnet34", "resnet50", "ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights"]

Norm = Callable[[int], nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A 3x3 convolution that keeps the size, but for its stride."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A convolution that only mixes channels."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class BasicBlock(nn.Module):
    """Two 3x3 convolutions, added to the input."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(f"BasicBlock needs groups=1 and base_width=64, not {groups} and {base_width}")
        if dilation > 1:
            raise NotImplementedError("BasicBlock cannot be dilated: use Bottleneck, as resnet50 does")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """A 3x3 convolution on few channels, between two 1x1 ones, added to the input."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        norm, width = norm_layer or nn.BatchNorm2d, planes * base_width // 64 * groups
        self.conv1, self.bn1 = conv1x1(inplanes, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, dilation), norm(width)
        self.conv3, self.bn3 = conv1x1(width, planes * self.expansion), norm(planes * self.expansion)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn1(self.conv1(x)))
        branch = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(narrow)))))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """A stem, four stages of `layers[i]` blocks, and a linear classifier, `fc`."""

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = (False,) * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(dilated) != 3:
            raise ValueError(f"replace_stride_with_dilation needs a flag for each of 3 stages, not {dilated}")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], 2, dilated[0])
        self.layer3 = self._make_layer(block, 256, layers[2], 2, dilated[1])
        self.layer4 = self._make_layer(block, 512, layers[3], 2, dilated[2])
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, (BasicBlock, Bottleneck)):
                scale: Any = (module.bn3 if isinstance(module, Bottleneck) else module.bn2).weight
                if scale is not None:
                    nn.init.zeros_(scale)

    def _make_layer(
        self, block: type[BasicBlock | Bottleneck], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        first_dilation, shortcut = self.dilation, None
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        if stride != 1 or inputs != outputs:
            shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        self.inplanes, widths = outputs, (self.groups, self.base_width)
        first = block(inputs, planes, stride, shortcut, *widths, first_dilation, norm)
        rest = [block(outputs, planes, 1, None, *widths, self.dilation, norm) for _ in range(blocks - 1)]
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Tensor:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(self.avgpool(features).flatten(1))


# These exist so that a program that asks for them is told what to do instead.
ResNet18_Weights = enum.Enum("ResNet18_Weights", {"IMAGENET1K_V1": 1, "DEFAULT": 1})
ResNet34_Weights = enum.Enum("ResNet34_Weights", {"IMAGENET1K_V1": 1, "DEFAULT": 1})
ResNet50_Weights = enum.Enum("ResNet50_Weights", {"IMAGENET1K_V1": 1, "IMAGENET1K_V2": 2, "DEFAULT": 2})


def resnet18(weights: Any = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any) -> ResNet:
    """An untrained ResNet-18. `kwargs` go to `ResNet`."""
    _refuse_weights("resnet18", weights or pretrained)
    return ResNet(BasicBlock, (2, 2, 2, 2), **kwargs)


def resnet34(weights: Any = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any) -> ResNet:
    """An untrained ResNet-34. `kwargs` go to `ResNet`."""
    _refuse_weights("resnet34", weights or pretrained)
    return ResNet(BasicBlock, (3, 4, 6, 3), **kwargs)


def resnet50(weights: Any = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any) -> ResNet:
    """An untrained ResNet-50. `kwargs` go to `ResNet`."""
    _refuse_weights("resnet50", weights or pretrained)
    return ResNet(Bottleneck, (3, 4, 6, 3), **kwargs)


def _refuse_weights(name: str, weights: Any) -> None:
    if weights:
        raise NotImplementedError(
            f"{name} does not download pretrained weights. Get torchvision's file of them yourself, then call "
            f"`model = {name}()` and `model.load_state_dict(torch.load(path))`"
        )
