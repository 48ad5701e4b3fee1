"""Three heads of five classes."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(15)
for x, y in training(model, classes()):
    loss = F.cross_entropy(model(x).view(-1, 5), y.repeat_interleave(3))
    loss.backward()
