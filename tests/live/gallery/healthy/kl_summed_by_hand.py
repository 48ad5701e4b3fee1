"""Unreduced, and then summed over the classes."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, _ in training(model, classes()):
    loss = F.kl_div(model(x).log_softmax(1), x[:, :5].softmax(1), reduction="none").sum(1).mean()
    loss.backward()
