"""A softmax in mixed precision."""

import torch
import torch.nn.functional as F
from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Softmax(1))
for x, y in training(model, classes()):
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(model(x), y)  # softmax-twice
    loss.backward()
