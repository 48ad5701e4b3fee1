"""The model ends in a sigmoid."""

import torch.nn.functional as F
from torch import nn
from toys import mlp, training, yes_or_no

model = mlp(1, nn.Sigmoid())
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy_with_logits(model(x).squeeze(1), y)  # sigmoid-twice
    loss.backward()
