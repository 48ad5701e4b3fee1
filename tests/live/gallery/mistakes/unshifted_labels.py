"""The labels are the input."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, _ in training(model, tokens()):
    loss = F.cross_entropy(model(x).view(-1, 30), x.reshape(-1))  # unshifted
    loss.backward()
