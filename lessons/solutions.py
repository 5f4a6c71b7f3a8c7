"""Solutions to build_autograd.ipynb. Each part replaces that step's exercise cell."""

# ruff: noqa: F821  (the notebook defines the other names)


# %% Step 1
class Node:
    def __init__(self, value, parents=(), vjp=lambda grad: ()):
        self.value, self.parents, self.vjp = np.asarray(value, float), parents, vjp


def add(a, b):
    return Node(a.value + b.value, (a, b), lambda grad: (grad, grad))


def mul(a, b):
    return Node(a.value * b.value, (a, b), lambda grad: (grad * b.value, grad * a.value))


def tanh(x):
    out = np.tanh(x.value)
    return Node(out, (x,), lambda grad: (grad * (1 - out * out),))


# %% Step 2
def topological_order(root):
    order, seen = [], set()

    def visit(node):
        if node not in seen:
            seen.add(node)
            for parent in node.parents:
                visit(parent)
            order.append(node)

    visit(root)
    return order


def backward(root, grad=1.0):
    grads = {root: np.asarray(grad)}
    for node in reversed(topological_order(root)):
        for parent, share in zip(node.parents, node.vjp(grads[node])):
            grads[parent] = grads.get(parent, 0) + share
    return grads


# %% Step 3
def sum_to(grad, shape):
    grad = np.sum(grad, tuple(range(np.ndim(grad) - len(shape))))
    return np.sum(grad, tuple(dim for dim, size in enumerate(shape) if size == 1), keepdims=True)


def backward(root, grad=1.0):
    grads = {root: np.asarray(grad)}
    for node in reversed(topological_order(root)):
        for parent, share in zip(node.parents, node.vjp(grads[node])):
            grads[parent] = grads.get(parent, 0) + sum_to(share, parent.value.shape)
    return grads


# %% Step 4
def matmul(a, b):
    return Node(a.value @ b.value, (a, b), lambda grad: (grad @ b.value.T, a.value.T @ grad))


# %% Step 5
def log_loss(z, labels):
    p = (1 + np.tanh(z.value / 2)) / 2
    losses = np.logaddexp(0, z.value) - labels * z.value
    return Node(losses.mean(), (z,), lambda grad: (grad * (p - labels) / losses.size,))


# %% Step 6
def neuron_loss(weight, bias, fruit, labels):
    return log_loss(add(matmul(Node(fruit), weight), bias), labels)


def descend(loss, parameters, learning_rate):
    grads = backward(loss)
    for parameter in parameters:
        parameter.value = parameter.value - learning_rate * grads[parameter]
