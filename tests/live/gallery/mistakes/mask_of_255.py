"""A mask read from an image."""

import torch.nn.functional as F
from torch import nn
from toys import images, training

model = nn.Conv2d(3, 1, 1)
for x, y in training(model, images()):
    loss = F.binary_cross_entropy_with_logits(model(x)[:, 0], (y > 1) * 255.0)  # label-range
    loss.backward()
