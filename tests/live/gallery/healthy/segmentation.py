"""Pixels with a void label."""

import torch.nn.functional as F
from torch import nn
from toys import images, training

model = nn.Conv2d(3, 4, 3, padding=1)
for x, y in training(model, images()):
    y[:, 0] = 255
    loss = F.cross_entropy(F.interpolate(model(x[..., ::2, ::2]), scale_factor=2), y, ignore_index=255)
    loss.backward()
