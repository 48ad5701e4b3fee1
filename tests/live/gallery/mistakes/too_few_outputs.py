"""Three outputs for five classes."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(3)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)  # label-range
    loss.backward()
