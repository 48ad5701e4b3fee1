"""Writes small training scripts, and runs them under `lossctl run` in a real process."""

import json
import subprocess
import textwrap

from helpers import LOSSCTL, write

START = """import gc; gc.set_threshold(100_000); import os, sys, torch, torch.nn.functional as F
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(6, 4))
{update}
def train(steps, loss=lambda step, x, y: F.cross_entropy(model(x), y)):
    for step in range(steps):
        x = torch.randn(16, 6)
        model.zero_grad()
        loss(step, x, x[:, :4].argmax(1)).backward()
        update()
"""
BY_AN_OPTIMIZER = "update = torch.optim.SGD(model.parameters(), 0.1).step"
# An optimiser imports PyTorch's compiler, which doubles a short script's time.
BY_HAND = "update = torch.no_grad()(lambda: [weight.sub_(0.1 * weight.grad) for weight in model.parameters()])"
TWICE = "train(50, lambda step, x, y: F.cross_entropy(model(x).softmax(1), y))"


def script(text, update=BY_HAND):
    return write("train.py", START.format(update=update) + textwrap.dedent(text))


def script_with_an_optimizer(text):
    return script(text, BY_AN_OPTIMIZER)


def run(*args, lossctl=LOSSCTL, **options):
    done = subprocess.run([*lossctl, "run", "--json", *args], capture_output=True, text=True, timeout=120, **options)
    return done.returncode, json.loads(done.stdout), done.stderr


def codes(document):
    return [found["code"] for call in document["calls"] for found in call["diagnostics"] if found["level"] != "note"]
