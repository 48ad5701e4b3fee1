"""-inf for a class that cannot occur."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(6)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).masked_fill(torch.arange(6) == 5, -torch.inf), y)
    loss.backward()
