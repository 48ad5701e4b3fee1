"""One line in a training script checks the first batch. Needs PyTorch.

Run it as it is, and lossctl stops it: the model ends in a softmax, which cross_entropy applies again.
With --fixed, the softmax is left out and the model trains.
"""

import sys

import torch
from torch import nn

import lossctl

torch.manual_seed(0)
inputs = torch.randn(512, 8)
labels = inputs[:, :3].argmax(dim=1)
model = nn.Sequential(nn.Linear(8, 3), nn.Identity() if "--fixed" in sys.argv else nn.Softmax(dim=1))
optimizer = torch.optim.SGD(model.parameters(), lr=1)

for step in range(100):
    logits = model(inputs)
    if step == 0:
        lossctl.check("ce", logits, labels)
    loss = nn.functional.cross_entropy(logits, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final loss {loss.item():.2f}")
