"""A teacher's softened probabilities."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, _ in training(model, classes()):
    loss = 4 * F.kl_div((model(x) / 2).log_softmax(1), (x[:, :5] / 2).softmax(1), reduction="batchmean")
    loss.backward()
