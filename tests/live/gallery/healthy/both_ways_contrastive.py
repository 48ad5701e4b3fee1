"""Similarities and their transpose."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(8)
for x, _ in training(model, classes()):
    scores = F.normalize(model(x)) @ F.normalize(model(x + 0.1)).T / 0.1
    own = torch.arange(len(x))
    loss = F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)
    loss.backward()
