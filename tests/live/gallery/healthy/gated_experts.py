"""Experts' logits, mixed by a softmax."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(18)
for x, y in training(model, classes()):
    out = model(x)
    logits = (out[:, :3].softmax(1)[..., None] * out[:, 3:].view(-1, 3, 5)).sum(1)
    loss = F.cross_entropy(logits, y)
    loss.backward()
