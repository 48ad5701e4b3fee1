"""A ReLU and dropout after the last layer."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.ReLU(), nn.Dropout(0.2))
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)  # squashed-logits
    loss.backward()
