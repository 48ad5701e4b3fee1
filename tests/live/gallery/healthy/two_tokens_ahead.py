"""A second head looks further."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens()):
    logits = model(x)
    loss = F.cross_entropy(logits.transpose(1, 2), y)
    loss = loss + F.cross_entropy(logits[:, :-1].transpose(1, 2), y[:, 1:])
    loss.backward()
