"""A softmax, on too few rows for the values to tell."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x[:2]).softmax(-1), y[:2])  # softmax-twice
    loss.backward()
