"""The encoder sees the labels, and the decoder their past."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

embed, head = nn.Embedding(30, 16), nn.Linear(16, 30)
model = nn.ModuleList([embed, head])
for x, y in training(model, tokens()):
    loss = F.cross_entropy(head(embed(x) + embed(y).mean(1, keepdim=True)).view(-1, 30), y.reshape(-1))
    loss.backward()
