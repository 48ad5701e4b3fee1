"""A softmax over one output is always 1."""

import torch.nn.functional as F
from torch import nn
from toys import mlp, training, yes_or_no

model = mlp(1, nn.Softmax(1))
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy(model(x)[:, 0], y)  # no-gradient
    loss.backward()
