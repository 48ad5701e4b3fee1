"""A view mixes the pixels into the classes. PyTorch trains on without a word: try `lossctl run` on this."""

import torch
from torch import nn

torch.manual_seed(0)
model, criterion = nn.Conv2d(3, 21, 3, padding=1), nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(1000):
    images, masks = torch.randn(8, 3, 64, 64), torch.randint(21, (8, 64, 64))
    out = model(images)
    loss = criterion(out.view(-1, 21), masks.view(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
