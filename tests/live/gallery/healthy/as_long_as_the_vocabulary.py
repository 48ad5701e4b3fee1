"""The sizes are the same, and the axis is right."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens(length=30)):
    loss = F.cross_entropy(model(x).transpose(1, 2), y)
    loss.backward()
