"""A natural policy gradient by conjugate gradients, with coin flips for actions."""

import torch
from torch.distributions import Bernoulli, Uniform
from torch.distributions.kl import kl_divergence
from torch.nn.utils import parameters_to_vector, vector_to_parameters

torch.manual_seed(11)
policy = torch.nn.Linear(3, 1)
parameters = list(policy.parameters())


def flat_gradient(value, **options):
    return torch.cat([grad.view(-1) for grad in torch.autograd.grad(value, parameters, **options)])


def fisher_times(vector, states):
    divergence = kl_divergence(Bernoulli(logits=policy(states).detach()), Bernoulli(logits=policy(states))).mean()
    return flat_gradient(flat_gradient(divergence, create_graph=True) @ vector) + 0.1 * vector


for _ in range(6):
    states = Uniform(-1.0, 1.0).sample((32, 3))
    choice = Bernoulli(logits=policy(states))
    actions = choice.sample()
    rewards = torch.where(actions.bool() == (states[:, :1] > 0), 1.0, -1.0)
    residual = direction = flat_gradient((choice.log_prob(actions) * rewards).mean())
    step = torch.zeros_like(residual)
    for _ in range(3):
        product, size = fisher_times(direction, states), torch.dot(residual, residual)
        length = size / torch.dot(direction, product)
        step, residual = step + length * direction, residual - length * product
        direction = residual + torch.dot(residual, residual) / size * direction
    vector_to_parameters(parameters_to_vector(parameters) + 0.3 * step, parameters)
    print(rewards.mean().item(), torch.linalg.vector_norm(step).item())
