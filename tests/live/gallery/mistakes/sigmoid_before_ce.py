"""A sigmoid before the cross-entropy."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Sigmoid())
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)  # sigmoid-before-softmax
    loss.backward()
