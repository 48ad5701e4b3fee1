"""Rounding that lets the gradient pass."""

import torch.nn.functional as F
from toys import measurements, mlp, training

model = mlp(1)
for x, y in training(model, measurements()):
    out = model(x)[:, 0]
    loss = F.mse_loss(out + (out.round() - out).detach(), y)
    loss.backward()
