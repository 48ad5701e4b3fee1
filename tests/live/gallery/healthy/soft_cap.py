"""A tanh that is scaled back up."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(30 * torch.tanh(model(x) / 30), y)
    loss.backward()
