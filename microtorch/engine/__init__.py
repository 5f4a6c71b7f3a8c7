"""The autograd engine. Read it in this order, with docs/tour.md beside it:

tensor_base.py    a tensor: an array, and the node that made it
graph.py          nodes and edges: what is remembered of a computation
op.py             `@op`: run a function on arrays, and record a node for it
backward.py       walk the nodes from newest to oldest, applying the chain rule
differentiate.py  start that walk, and put the results in `.grad`
versions.py       notice when a saved value has been overwritten
higher_order.py   the same walk on tensors, for second derivatives

That is all of autograd. The other files add what PyTorch programs expect besides.
"""
