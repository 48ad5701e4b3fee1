"""Class indices where the logits belong."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(y, model(x))  # swapped
    loss.backward()
