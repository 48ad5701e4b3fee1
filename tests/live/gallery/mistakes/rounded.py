"""The probabilities are rounded."""

import torch.nn.functional as F
from torch import nn
from toys import mlp, training, yes_or_no

model = mlp(1, nn.Sigmoid())
for x, y in training(model, yes_or_no()):
    loss = F.mse_loss(model(x).round()[:, 0], y)  # no-gradient
    loss.backward()
