"""One score a choice."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(1)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).view(-1, 4), y[::4] % 4)
    loss.backward()
