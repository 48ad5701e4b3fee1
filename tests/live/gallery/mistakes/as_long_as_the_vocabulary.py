"""The wrong axis has the right size."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens(length=30)):
    loss = F.cross_entropy(model(x), y)  # class-axis
    loss.backward()
