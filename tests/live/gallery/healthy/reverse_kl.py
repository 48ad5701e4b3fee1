"""The model stands second, on purpose."""

import torch.nn.functional as F
from toys import classes, mlp, training

model = mlp(5)
for x, _ in training(model, classes()):
    loss = F.kl_div(x[:, :5].log_softmax(1), model(x).softmax(1), reduction="batchmean")
    loss.backward()
