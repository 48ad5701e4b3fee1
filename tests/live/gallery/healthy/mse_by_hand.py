"""Two columns."""

from toys import measurements, mlp, training

model = mlp(1)
for x, y in training(model, measurements()):
    loss = ((model(x) - y[:, None]) ** 2).mean()
    loss.backward()
