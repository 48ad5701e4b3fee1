"""Unreduced, and then masked."""

import torch.nn.functional as F
from torch import nn
from toys import padded_tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, padded_tokens()):
    each = F.cross_entropy(model(x).transpose(1, 2), y, reduction="none")
    loss = each[y != 0].mean()
    loss.backward()
