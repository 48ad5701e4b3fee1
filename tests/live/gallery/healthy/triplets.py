"""Embeddings that are normalised."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(8)
for x, _ in training(model, classes()):
    anchor, near, far = (F.normalize(model(one)) for one in (x, x + 0.1, x.flip(0)))
    loss = F.triplet_margin_loss(anchor, near, far)
    loss.backward()
