"""The classes are positions."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 2))
for x, y in training(model, tokens()):
    start, end = model(x).unbind(-1)
    loss = F.cross_entropy(start, y[:, 0] % 20) + F.cross_entropy(end, y[:, 1] % 20)
    loss.backward()
