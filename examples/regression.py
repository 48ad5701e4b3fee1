"""A loss written by hand, in which (N, 1) meets (N,). The model can only learn the mean."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(5, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(1000):
    x = torch.randn(32, 5)
    loss = ((model(x) - x.sum(1)) ** 2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
