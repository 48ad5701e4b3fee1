"""A log-softmax changes nothing here."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.LogSoftmax(1))
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)
    loss.backward()
