"""The papers' models in plain PyTorch, as one would write them from the papers."""

from itertools import pairwise

import torch
from torch import nn


def conv(inputs, outputs, size=1, stride=1, bias=False, groups=1):
    padding = 0 if size == stride else size // 2
    return nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=bias)


def conv_norm(inputs, outputs, *arguments):
    return nn.Sequential(conv(inputs, outputs, *arguments), nn.BatchNorm2d(outputs))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class CMU(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.rich, self.diffuse = conv(width // 2, width), conv(width, width)
        self.pointwise, self.grouped = conv(width, width), conv(width, width, 3, groups=2)

    def forward(self, rich, full):
        rich, diffused = self.rich(rich), self.diffuse(full)
        full = self.pointwise(diffused) + self.grouped(diffused)
        means = torch.stack([y.mean((2, 3), keepdim=True) for y in (rich, full)])
        first, second = means.softmax(0)
        return first * rich + second * full


class CFConv(nn.Module):
    def __init__(self, width, use_cmu):
        super().__init__()
        half, part = width // 2, width // 4
        self.squeeze = nn.Sequential(conv(width, half), nn.GroupNorm(2, half))
        branches = conv_norm(part, part, 3), conv_norm(part, part), nn.BatchNorm2d(part)
        self.branches = nn.ModuleList(branches)
        self.cmu, self.project = CMU(half) if use_cmu else None, conv(half, width)

    def forward(self, x):
        full = self.squeeze(x)
        focus, rest = full.chunk(2, 1)
        wide, pointwise, identity = (branch(focus) for branch in self.branches)
        rich = wide + pointwise + identity
        return self.project(self.cmu(rich, full) if self.cmu else torch.cat([rich, rest], 1))


def cfnet_a(num_classes):
    layers, position = [], 0
    for (inputs, width), depth in zip(pairwise((3, 32, 64, 128, 256)), (3, 3, 9, 3), strict=True):
        stride = 2 if position else 4
        layers.append(conv_norm(inputs, width, stride, stride))
        for block in range(1, depth + 1):
            position += 1
            cfconv = CFConv(width, block == depth or position % 4 == 0)
            mlp = conv_norm(width, 2 * width), nn.ReLU(inplace=True), conv(2 * width, width)
            layers.append(Residual(cfconv, *mlp))
    head = nn.Linear(256, 896, bias=False), nn.ReLU(inplace=True), nn.Linear(896, num_classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


def unit(inputs, outputs, size=1, stride=1, groups=1):
    return conv(inputs, outputs, size, stride, True, groups), nn.GELU(), nn.BatchNorm2d(outputs)


class NAF(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mlp = nn.Sequential(conv(width, width // 16), nn.ReLU(), conv(width // 16, width))
        self.spatial, self.norm = conv(2, 1, 7), nn.BatchNorm2d(width)
        self.w = nn.Parameter(torch.ones(3))

    def forward(self, x):
        scores = self.mlp(x.mean((2, 3), keepdim=True)) + self.mlp(x.amax((2, 3), keepdim=True))
        y = x * (scores / 2).sigmoid()
        maps = torch.cat([y.mean(1, keepdim=True), y.amax(1, keepdim=True)], 1)
        y = y * self.spatial(maps).sigmoid()
        alpha, beta, gamma = self.w.relu() / (self.w.relu().sum() + 1e-6)
        return self.norm(alpha * x + beta * y + gamma * x * y)


def efficientmixer(num_classes):
    layers = [*unit(3, 32, 3), *unit(32, 64, 3)]
    for inputs, width in pairwise((64, 128, 256, 512, 256)):
        layers += unit(inputs, width, 2, 2)
        for _ in range(3):
            layers.append(Residual(*unit(width, width, 3, groups=width), *unit(width, width)))
        layers.append(NAF(width))
    head = nn.Dropout(0.2), nn.Linear(256, num_classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


FORMS = {"cfnet_a": cfnet_a, "efficientmixer": efficientmixer}
