"""A variance through softplus."""

import torch.nn.functional as F
from toys import measurements, mlp, training

model = mlp(2)
for x, y in training(model, measurements()):
    out = model(x)
    loss = F.gaussian_nll_loss(out[:, 0], y, F.softplus(out[:, 1]))
    loss.backward()
