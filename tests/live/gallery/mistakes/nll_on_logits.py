"""No log-softmax before nll."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.nll_loss(model(x), y)  # not-log-probs
    loss.backward()
