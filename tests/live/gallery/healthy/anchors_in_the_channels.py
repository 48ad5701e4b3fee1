"""Two anchors a pixel."""

import torch.nn.functional as F
from torch import nn
from toys import images, training

model = nn.Conv2d(3, 8, 1)
for x, y in training(model, images()):
    loss = F.cross_entropy(model(x).permute(0, 2, 3, 1).reshape(-1, 4), y.flatten().repeat_interleave(2))
    loss.backward()
