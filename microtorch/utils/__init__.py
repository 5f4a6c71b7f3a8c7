"""Loading data, and logging. `tensorboard` needs an extra package, so it has to be imported by name."""

from microtorch.utils import data as data
