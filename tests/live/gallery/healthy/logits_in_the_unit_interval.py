"""An untrained model with a bias."""

import torch
import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy_with_logits(model(x)[:, 0] / 10 + 0.5, y)
    with torch.no_grad():
        F.binary_cross_entropy_with_logits(model(x)[:, 0] / 10 + 0.5, y)
    loss.backward()
