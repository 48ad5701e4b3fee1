"""The log-softmax runs over time."""

import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens()):
    loss = F.nll_loss(model(x).log_softmax(1).view(-1, 30), y.reshape(-1))  # softmax-axis
    loss.backward()
