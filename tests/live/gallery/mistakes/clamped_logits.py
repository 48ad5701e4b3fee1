"""Logits clamped as if they were probabilities."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).clamp(1e-7, 1), y)  # squashed-logits
    loss.backward()
