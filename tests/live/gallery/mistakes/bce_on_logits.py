"""No sigmoid before bce."""

import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy(model(x)[:, 0], y)  # not-probs
    loss.backward()
