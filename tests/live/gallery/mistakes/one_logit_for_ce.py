"""One class, so the loss is always 0."""

import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    loss = F.cross_entropy(model(x), y[:, None])  # one-class
    loss.backward()
