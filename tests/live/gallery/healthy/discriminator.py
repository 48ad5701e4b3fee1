"""Labels that are all the same."""

import torch
import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, _ in training(model, yes_or_no()):
    out = model(x)
    loss = F.binary_cross_entropy_with_logits(out, torch.full_like(out, 0.9))
    loss.backward()
