"""Two heads, sliced apart."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(7)
for x, y in training(model, classes()):
    out = model(x)
    loss = F.cross_entropy(out[:, :5], y) + F.cross_entropy(out[:, 5:], y % 2)
    loss.backward()
