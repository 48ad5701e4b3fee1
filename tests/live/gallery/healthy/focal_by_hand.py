"""A focal loss on top of bce."""

import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    each = F.binary_cross_entropy_with_logits(model(x)[:, 0], y, reduction="none")
    loss = ((1 - (-each).exp()) ** 2 * each).mean()
    loss.backward()
