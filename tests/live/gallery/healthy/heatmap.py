"""A softmax over the pixels of each channel."""

import torch.nn.functional as F
from torch import nn
from toys import images, training

model = nn.Conv2d(3, 4, 3, padding=1)
for x, y in training(model, images()):
    loss = F.cross_entropy(model(x).view(-1, 64), y[:, 0, :4].flatten() * 9)
    loss.backward()
