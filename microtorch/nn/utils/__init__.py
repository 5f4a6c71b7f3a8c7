"""Helpers for training networks."""

from microtorch.nn.utils import rnn as rnn
from microtorch.nn.utils.clip_grad import *
