"""Logits and labels, sliced once."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, _ in training(model, tokens()):
    loss = F.cross_entropy(model(x)[:, :-1].transpose(1, 2), x[:, 1:])
    loss.backward()
