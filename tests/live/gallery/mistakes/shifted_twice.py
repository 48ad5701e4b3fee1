"""The loader has shifted the labels already."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens()):
    loss = F.cross_entropy(model(x)[:, :-1].reshape(-1, 30), y[:, 1:].reshape(-1))  # shifted-twice
    loss.backward()
