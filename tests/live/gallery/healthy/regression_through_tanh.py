"""A bounded output, with the labels first."""

import torch.nn.functional as F
from torch import nn
from toys import measurements, mlp, training

model = mlp(1, nn.Tanh())
for x, y in training(model, measurements()):
    loss = F.mse_loss(y.tanh(), model(x)[:, 0])
    loss.backward()
