"""No probability can fall below one half."""

import torch.nn.functional as F
from torch import nn
from toys import mlp, training, yes_or_no

model = mlp(1, nn.ReLU(), nn.Sigmoid())
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy(model(x)[:, 0], y)  # squashed-logits
    loss.backward()
