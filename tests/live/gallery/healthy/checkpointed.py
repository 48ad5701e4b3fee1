"""Activations that are recomputed."""

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(torch.utils.checkpoint.checkpoint(model, x.requires_grad_(), use_reentrant=True), y)
    loss.backward()
