"""Only the validation applies a softmax."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x), y)
    with torch.no_grad():
        F.cross_entropy(model(x).softmax(1), y)  # softmax-twice
    loss.backward()
