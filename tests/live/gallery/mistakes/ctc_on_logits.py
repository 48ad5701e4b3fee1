"""No log-softmax before CTC."""

import torch
import torch.nn.functional as F
from torch import nn
from toys import tokens, training

model = nn.Sequential(nn.Embedding(30, 16), nn.Linear(16, 30))
for x, y in training(model, tokens()):
    frames, lengths = torch.full((8,), 20), torch.full((8,), 5)
    loss = F.ctc_loss(model(x).transpose(0, 1), y[:, :5], frames, lengths)  # not-log-probs
    loss.backward()
