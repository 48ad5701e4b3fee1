"""Whole numbers where bce wants floats."""

import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy_with_logits(model(x)[:, 0], y.long())  # label-dtype
    loss.backward()
