"""The order of scikit-learn."""

import torch.nn.functional as F
from toys import mlp, training, yes_or_no

model = mlp(1)
for x, y in training(model, yes_or_no()):
    loss = F.binary_cross_entropy_with_logits(y, model(x)[:, 0])  # swapped
    loss.backward()
