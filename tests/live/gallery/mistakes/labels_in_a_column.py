"""Class indices of shape (N, 1)."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y[:, None])  # extra-axis
    loss.backward()
