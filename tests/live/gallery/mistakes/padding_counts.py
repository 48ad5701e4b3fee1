"""No ignore_index for the padding."""

import torch.nn.functional as F
from torch import nn
from toys import padded_tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, padded_tokens()):
    loss = F.cross_entropy(model(x).view(-1, 30), y.reshape(-1))  # padding
    loss.backward()
