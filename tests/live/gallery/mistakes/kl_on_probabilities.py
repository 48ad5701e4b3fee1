"""No log on the student."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, _ in training(model, classes()):
    loss = F.kl_div(model(x).softmax(1), x[:, :5].softmax(1), reduction="batchmean")  # not-log-probs
    loss.backward()
