"""A column against its transpose."""

from toys import measurements, mlp, training

model = mlp(1)
for x, y in training(model, measurements()):
    score = model(x)
    loss = ((score - score.T - (y[:, None] - y)) ** 2).mean()
    loss.backward()
