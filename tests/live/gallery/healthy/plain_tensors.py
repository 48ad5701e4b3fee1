"""No module, and a frozen model beside it."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
weights = torch.zeros(10, 5, requires_grad=True)
for x, y in training(model, classes()):
    loss = F.cross_entropy(x @ weights, y)
    loss.backward()
