"""The loss takes the predicted class."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    loss = F.mse_loss(model(x).argmax(1).float(), y.float())  # no-gradient
    loss.backward()
