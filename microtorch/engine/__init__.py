"""All of reverse-mode autograd. Read it in this order, with docs/tour.md beside it:

tensor.py    a tensor: an array, the node that made it, and its gradient
graph.py     a node: what is remembered of one step of a computation
op.py        an op: a function on arrays with its derivative, and `apply`, which runs and records it
backward.py  the backward pass: the chain rule, node by node
versions.py  noticing that a saved value has been overwritten

It works alone. What PyTorch programs expect besides is in ../extensions, which attaches at the points marked "seam".
"""
