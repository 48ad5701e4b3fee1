"""A softmax in the middle of the model."""

import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Softmax(1), nn.Linear(5, 5))
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)
    loss.backward()
