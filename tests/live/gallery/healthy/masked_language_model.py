"""Labels at their own positions."""

import torch
import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, _ in training(model, tokens()):
    hidden = torch.rand(x.shape) < 0.3
    logits = model(x.masked_fill(hidden & (torch.rand(x.shape) < 0.8), 0))
    loss = F.cross_entropy(logits.view(-1, 30), x.masked_fill(~hidden, -100).reshape(-1))
    loss.backward()
