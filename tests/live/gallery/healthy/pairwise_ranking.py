"""Every row against every other, on purpose."""

import torch.nn.functional as F
from toys import measurements, mlp, training

model = mlp(1)
for x, y in training(model, measurements()):
    score = model(x)[:, 0]
    loss = F.softplus((score[None] - score[:, None]) * (y[:, None] - y).sign()).mean()
    loss.backward()
