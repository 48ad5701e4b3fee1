"""Mixed inputs and soft labels."""

import torch
import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, y in training(model, classes()):
    share, one_hot = torch.rand(()), F.one_hot(y, 5).float()
    loss = F.cross_entropy(model(torch.lerp(x, x.flip(0), share)), torch.lerp(one_hot, one_hot.flip(0), share))
    loss.backward()
