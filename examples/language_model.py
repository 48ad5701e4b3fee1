"""The labels are the input itself, so the loss falls fast and the model learns nothing."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(100, 32), nn.Linear(32, 100))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(1000):
    tokens = torch.randint(100, (8, 64))
    logits = model(tokens)
    loss = F.cross_entropy(logits.view(-1, 100), tokens.view(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
