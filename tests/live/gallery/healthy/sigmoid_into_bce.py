"""Probabilities, with a weight a row."""

import torch.nn.functional as F
from torch import nn
from toys import mlp, training, yes_or_no

model = mlp(1, nn.Sigmoid())
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy(model(x)[:, 0], y, weight=1 + y)
    loss.backward()
