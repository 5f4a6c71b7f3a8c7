"""Proximal policy optimisation with a Gaussian policy, on a bandit."""

import torch
from torch import nn
from torch.distributions import MultivariateNormal, kl_divergence

torch.manual_seed(10)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Linear(3, 1)
log_variance = nn.Parameter(torch.full((2,), -1.0))
torch.nn.init.orthogonal_(actor[0].weight, 2**0.5)
optimizer = torch.optim.Adam(
    [{"params": actor.parameters()}, {"params": [log_variance, *critic.parameters()], "lr": 1e-2}], 3e-3
)


def policy(states):
    means = actor(states)
    return MultivariateNormal(means, torch.diag_embed(log_variance.exp().expand_as(means)))


for _ in range(3):
    states = torch.randn(16, 3)
    with torch.no_grad():
        old = policy(states)
        actions = old.sample()
        rewards = -torch.linalg.norm(actions - states[:, :2], dim=1)
        advantages = rewards - critic(states).squeeze()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(5):
        new = policy(states)
        ratios = torch.exp(new.log_prob(actions) - old.log_prob(actions))
        gain = torch.min(ratios * advantages, torch.clamp(ratios, 0.8, 1.2) * advantages)
        loss = -gain + 0.5 * nn.MSELoss()(critic(states).squeeze(), rewards) - 0.01 * new.entropy()
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        print(loss.mean().item(), kl_divergence(old, new).mean().item())
