"""Seeing the graph behind a tensor: `print(viz.text(loss, model))`, or `viz.draw(loss, model)` for a picture."""

from microtorch.viz.listing import text as text
from microtorch.viz.picture import draw as draw
