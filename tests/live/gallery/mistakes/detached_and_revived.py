"""requires_grad_ silences the error."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).detach().requires_grad_(), y)  # no-gradient
    loss.backward()
