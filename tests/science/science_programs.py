"""PyTorch code that must give the same results under both libraries. Each function takes the device."""

import math

import torch
from torch import distributions, func, linalg, nn
from torch.autograd import functional
from torch.distributions.kl import kl_divergence
from torch.distributions.multivariate_normal import MultivariateNormal


def randn(device, *shape):
    return torch.randn(*shape, dtype=torch.float64).to(device)


def gaussian_process(device):
    x = randn(device, 70)
    y, logs = x.sin() + 0.1 * randn(device, 70), (0.1 * randn(device, 3)).requires_grad_()
    optimizer = torch.optim.LBFGS([logs], max_iter=8, line_search_fn="strong_wolfe")

    def covariance():
        length, height, noise = logs.exp()
        return height * torch.exp(-(((x[:, None] - x) / length) ** 2) / 2) + noise * torch.eye(70).to(x)

    def closure():
        optimizer.zero_grad()
        loss = -MultivariateNormal(torch.zeros_like(y), covariance()).log_prob(y)
        loss.backward()
        return loss

    optimizer.step(closure)
    return logs, torch.cholesky_solve(y[:, None], linalg.cholesky(covariance())), optimizer.state[logs]["func_evals"]


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def line_searches(device):
    found = []
    for lr, max_eval in [(1, 40), (30, 40), (0.001, 40), (1, 1), (5, 3), (1e-5, 4)]:
        x, visited = randn(device, 4).requires_grad_(), []
        optimizer = torch.optim.LBFGS([x], lr, 6, max_eval, line_search_fn="strong_wolfe")

        def closure(x=x, visited=visited):
            x.grad, loss = None, rosenbrock(x)
            loss.backward()
            visited.append(x.detach().clone())
            return loss

        found.append([optimizer.step(closure), optimizer.step(closure), visited, x])
    return found


def newton(device):
    x = 1 + 0.1 * randn(device, 4)
    for _ in range(4):
        x = x - linalg.solve(func.hessian(rosenbrock)(x), func.grad(rosenbrock)(x))
    return x


def gauss_newton(device):
    t = randn(device, 12)
    y, p = 2 * torch.exp(-t / 2) + 0.01 * randn(device, 12), 1 + 0.1 * randn(device, 2)

    def residuals(p):
        return p[0] * torch.exp(-p[1] * t) - y

    for _ in range(4):
        p = p - linalg.lstsq(func.jacfwd(residuals)(p), residuals(p)).solution
    return p


def variational_inference(device):
    counts = distributions.Poisson(randn(device, 1).exp() * 5).sample((20,))
    params = randn(device, 2).requires_grad_()
    prior, optimizer = distributions.Normal(params.new_zeros(()), 3.0), torch.optim.Adagrad([params], 0.3, 0.01)
    for _ in range(10):
        guess = distributions.Normal(params[0], params[1].exp())
        fit = distributions.Poisson(guess.rsample((4,)).exp()).log_prob(counts).sum(0).mean()
        optimizer.zero_grad()
        (kl_divergence(guess, prior) - fit).backward()
        optimizer.step()
    return params, optimizer.state_dict()["state"][0]["sum"]


def per_sample_gradients(device):
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 1)).double().to(device)
    params, before = {name: param.detach() for name, param in model.named_parameters()}, list(model.parameters())

    def loss(params, x, y):
        return (func.functional_call(model, params, x[None]).sum() - y) ** 2

    gradients = func.vmap(func.grad(loss), in_dims=(None, 0, 0))(params, randn(device, 5, 3), randn(device, 5))
    return gradients, [a is b for a, b in zip(before, model.parameters())]


def meta_learning(device):
    model, x = nn.LSTM(2, 3).double().to(device), randn(device, 4, 2)
    params = dict(model.named_parameters())

    def loss(params):
        return func.functional_call(model, params, (x,), strict=True)[0].square().sum()

    gradients = func.grad(loss)(params)
    loss({name: param - gradients[name] for name, param in params.items()}).backward()
    return [param.grad for param in params.values()]


def ensembles_and_tied_weights(device):
    models, x = [nn.Linear(2, 2).double().to(device) for _ in range(3)], randn(device, 4, 2)
    together = func.vmap(lambda *state: func.functional_call(models[0], state, x))(*func.stack_module_state(models))
    models[1].weight = models[0].weight
    chain, new = nn.Sequential(*models), {"0.weight": randn(device, 2, 2)}
    return together, func.functional_call(chain, new, x), func.functional_call(chain, new, x, tie_weights=False)


def transforms(device):
    x, y, w = randn(device, 3), randn(device, 2, 3), randn(device, 3).requires_grad_()

    def tree(a, b):
        return {"one": (a * b["y"]).sin(), "two": [a.sum(), torch.ones_like(a)]}

    def with_aux(a, b):
        return (a * b).tanh().sum(), {"a": a * 2, "w": w * 2}

    with torch.no_grad():
        unrecorded = func.grad(func.grad(lambda a: (a * w).sin().sum()))(x[0])
    value, pull = func.vjp(lambda a, b: (a * b).exp(), x, y)
    return [
        [unrecorded, value, pull(y), func.grad(lambda a: (a * w).sum())(x), func.grad(lambda a: x.sum())(y)],
        [jacobian(tree, (0, 1))(x, {"y": y}) for jacobian in (func.jacrev, func.jacfwd)],
        func.jvp(tree, (x, {"y": y}), (x * 2, {"y": y.cos()})),
        [transform(with_aux, (1, 0), has_aux=True)(x, y) for transform in (func.grad, func.grad_and_value)],
        func.grad(lambda a: func.grad(lambda b: (a * b).sin().sum())(a).sum())(x),
        func.grad(lambda a: func.jvp(torch.sin, (a,), (a,))[1].sum())(x),
        func.jacfwd(func.jacfwd(torch.sin))(x),
        func.hessian(lambda a, b: (a * b).sin().sum(), (0, 1))(x, y),
        func.vmap(func.vmap(torch.mul, (0, None)), (1, 0), 1)(y, x),
        func.vmap(lambda a: (a, a.sum()), -1, (1, 0))(y),
        func.vmap(torch.sin)(y[:0]),
        func.vmap(lambda a: a + torch.rand(3).to(a), randomness="same")(y),
    ]


def products_with_derivatives(device):
    x, y = randn(device, 3), randn(device, 2, 3)

    def pair(a, b):
        return (a * b).sin(), a.exp()

    return [
        functional.vjp(pair, (x, y), (y, x)),
        functional.jvp(pair, (x, y), (x, y)),
        functional.jvp(torch.sin, x.clone().requires_grad_(), x, create_graph=True),
        [product(rosenbrock, x, y[0]) for product in (functional.hvp, functional.vhp)],
        functional.jacobian(pair, (x, y), vectorize=True, strategy="forward-mode"),
    ]


def hard_matrices(device):
    """Singular matrices and repeated eigenvalues, where the derivative exists all the same."""
    eye, tall = torch.eye(3).double().to(device), randn(device, 5, 1) * randn(device, 3)
    return [
        func.grad(lambda a: linalg.eigh(a).eigenvalues.exp().sum())(eye),
        func.grad(lambda a: linalg.svd(a).S.sum())(eye),
        linalg.solve_triangular(eye * 0, eye + 1, upper=True).isfinite(),
        [linalg.pinv(tall), linalg.matrix_rank(tall), linalg.slogdet(eye * 0), torch.logdet(-eye)],
        [linalg.inv(eye[:0, :0]), linalg.det(eye[:0, :0]), linalg.svdvals(tall[:0])],
    ]


def large_triangles(device):
    a, b = randn(device, 2, 75, 75) / 20 + torch.eye(75).to(device), randn(device, 75, 3)
    flags = [(upper, unit) for upper in (True, False) for unit in (True, False)]
    return [linalg.solve_triangular(a, b, upper=upper, unitriangular=unit) for upper, unit in flags]


def gamma_functions(device):
    x = torch.cat([randn(device, 200) * 10, (randn(device, 200) * 10).exp()]).requires_grad_()
    edges = x.new_tensor([0, -1, -2, 1, 2, math.inf, math.nan, 1e300])
    return x.lgamma(), x.digamma(), edges.lgamma(), edges.digamma()


def families(device):
    a, b, root = randn(device, 4).exp(), randn(device, 2, 4).exp(), randn(device, 2, 4, 4)
    square = root @ root.mT + torch.eye(4).to(device)
    return [
        distributions.Bernoulli(a / (1 + a)),
        distributions.Bernoulli(logits=b - 1),
        distributions.Uniform(-a, b),
        distributions.LogNormal(a, b),
        distributions.Exponential(b),
        distributions.Gamma(b, a),
        distributions.Poisson(b * 10),
        distributions.Independent(distributions.Normal(a, b), 1),
        MultivariateNormal(a, square),
        MultivariateNormal(b, precision_matrix=square[0]),
        MultivariateNormal(a, scale_tril=linalg.cholesky(square)),
    ]


def draws_densities_and_divergences(device):
    found = []
    for p, q in zip(families(device), families(device)):
        draws = p.sample((31,))
        found += [draws, p.log_prob(draws), p.mean, p.mode, p.stddev, kl_divergence(p, q), randn(device, 3)]
        found += [list(p.batch_shape), list(p.event_shape), isinstance(p, distributions.Poisson) or p.entropy()]
    uniform, _, exponential, gamma = families(device)[2:6]
    normal = distributions.Normal(randn(device, 4), 2.0)
    pairs = [(uniform, normal), (exponential, normal), (gamma, normal), (gamma, exponential), (exponential, gamma)]
    return found, [kl_divergence(p, q) for p, q in pairs]


def parameters_as_a_vector(device):
    model = nn.Linear(2, 3).double().to(device)
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector * 2, model.parameters())
    return vector, list(model.parameters())


PROGRAMS = [
    gaussian_process, line_searches, newton, gauss_newton, variational_inference, per_sample_gradients, meta_learning,
    ensembles_and_tied_weights, transforms, products_with_derivatives, hard_matrices, large_triangles, gamma_functions,
    draws_densities_and_divergences, parameters_as_a_vector,
]  # fmt: skip

FAULTS = [
    lambda x: linalg.inv(x * 0),
    lambda x: linalg.solve(torch.stack([x, x * 0]), x[0]),
    lambda x: linalg.solve(x, x[:2]),
    lambda x: linalg.solve(x, x.float()),
    lambda x: linalg.cholesky(-x @ x.T),
    lambda x: linalg.det(x[:2]),
    lambda x: linalg.svd(x.long()),
    lambda x: linalg.svd(x * math.nan),
    lambda x: linalg.matrix_norm(x, 3),
    lambda x: linalg.qr(x[:, :2].requires_grad_(), "complete").Q.sum().backward(),
    lambda x: func.grad(torch.sin)(x),
    lambda x: func.grad(torch.sum, 1)(x),
    lambda x: func.grad(torch.sum, has_aux=True)(x),
    lambda x: func.jvp(torch.sin, (x,), (x[0],)),
    lambda x: func.vmap(torch.add)(x, x[:2]),
    lambda x: func.vmap(torch.add)(x, 2),
    lambda x: func.vmap(torch.rand_like)(x),
    lambda x: func.functional_call(nn.Linear(3, 3), {"weight": x}, x, strict=True),
    lambda x: functional.vjp(torch.sin, x),
    lambda x: functional.jvp(lambda a: x, x, x, strict=True),
    lambda x: MultivariateNormal(x[0], -x @ x.T),
    lambda x: MultivariateNormal(x[0], scale_tril=x.abs()),
    lambda x: distributions.Gamma(-x.abs(), 1.0),
    lambda x: distributions.Poisson(x.abs()).log_prob(x),
    lambda x: distributions.Uniform(x, x - 1),
    lambda x: kl_divergence(distributions.Normal(x, 1.0), distributions.Poisson(x.abs())),
]
