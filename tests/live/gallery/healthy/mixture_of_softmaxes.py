"""The log of averaged probabilities."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(15)
for x, y in training(model, classes()):
    loss = F.nll_loss(model(x).view(-1, 3, 5).softmax(2).mean(1).log(), y)
    loss.backward()
