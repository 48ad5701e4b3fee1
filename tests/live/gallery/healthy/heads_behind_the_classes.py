"""Classes on axis 1, and heads on axis 2."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(15)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).view(-1, 5, 3), y[:, None].expand(-1, 3))
    loss.backward()
