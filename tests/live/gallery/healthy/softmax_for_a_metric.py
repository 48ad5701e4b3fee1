"""Probabilities that only a metric sees."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    logits = model(x)
    loss = F.cross_entropy(logits, y)
    F.mse_loss(logits.softmax(1)[:, 0].round(), (y == 0).float())
    loss.backward()
