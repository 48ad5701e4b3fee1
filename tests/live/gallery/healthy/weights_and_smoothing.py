"""Class weights and label smoothing."""

import torch
from torch import nn
from toys import classes, mlp, training

model = mlp(5)
criterion = nn.CrossEntropyLoss(torch.rand(5) + 0.5, label_smoothing=0.1)
for x, y in training(model, classes()):
    loss = criterion(model(x), y)
    loss.backward()
