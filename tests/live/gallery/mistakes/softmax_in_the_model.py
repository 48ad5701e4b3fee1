"""The model ends in a softmax."""

from torch import nn
from toys import classes, mlp, training

model = mlp(5, nn.Softmax(1))
criterion = nn.CrossEntropyLoss()
for x, y in training(model, classes()):
    loss = criterion(model(x), y)  # softmax-twice
    loss.backward()
