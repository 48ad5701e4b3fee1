"""Logits times a sigmoid."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(10)
for x, y in training(model, classes()):
    out = model(x)
    loss = F.cross_entropy(out[:, :5] * out[:, 5:].sigmoid(), y)
    loss.backward()
