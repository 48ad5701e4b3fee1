"""A softmax where a log-softmax belongs."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Softmax(1))
for x, y in training(model, classes()):
    loss = F.nll_loss(model(x), y)  # not-log-probs
    loss.backward()
