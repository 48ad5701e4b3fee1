"""A guard against overflow."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).clamp(-50, 50), y)
    loss.backward()
