"""The autograd engine. Read it in this order:

graph.py        nodes and edges: what is remembered of a computation
tensor_base.py  a tensor: an array, and the node that made it
op.py           `@op`: run a function on arrays, and record a node for it
backward.py     walk the nodes from newest to oldest, applying the chain rule

That is all of autograd. The other files add what PyTorch programs expect besides.
"""
