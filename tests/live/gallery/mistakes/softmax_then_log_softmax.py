"""A softmax before the log-softmax."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Softmax(1))
for x, y in training(model, classes()):
    loss = F.nll_loss(F.log_softmax(model(x), 1), y)  # softmax-twice
    loss.backward()
