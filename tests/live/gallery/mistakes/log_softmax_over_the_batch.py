"""The log-softmax runs over the batch."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.LogSoftmax(0))
for x, y in training(model, classes()):
    loss = F.nll_loss(model(x), y)  # softmax-axis
    loss.backward()
