"""(N, 1) against (N,)."""

import torch.nn.functional as F
from toys import measurements, mlp, training

model = mlp(1)
for x, y in training(model, measurements()):
    loss = F.mse_loss(model(x), y)  # broadcast
    loss.backward()
