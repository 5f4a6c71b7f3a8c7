"""Deep Q-learning on a corridor, with a replay memory and a soft target."""

import random
from collections import deque, namedtuple

import torch
import torch.nn as nn
import torch.optim as optim

random.seed(9)
torch.manual_seed(9)
Transition = namedtuple("Transition", "state action next_state reward")
policy, target = (nn.Sequential(nn.Linear(2, 12), nn.ReLU(), nn.Linear(12, 2)) for _ in range(2))
target.load_state_dict(policy.state_dict())
optimizer, memory, place = optim.AdamW(policy.parameters(), lr=1e-2, amsgrad=True), deque(maxlen=100), 0
for _ in range(40):
    state = torch.tensor([place / 3, 1], dtype=torch.float32).unsqueeze(0)
    with torch.no_grad():
        action = (
            policy(state).max(1).indices.view(1, 1) if random.random() > 0.6 else torch.tensor([[random.randrange(2)]])
        )
    place += 2 * action.item() - 1
    is_over = abs(place) == 3
    memory.append(
        Transition(
            state, action, None if is_over else torch.tensor([[place / 3, 1]]), torch.tensor([float(place == 3)])
        )
    )
    place *= not is_over
    if len(memory) < 8:
        continue
    batch = Transition(*zip(*random.sample(memory, 8)))
    goes_on = torch.tensor([state is not None for state in batch.next_state], dtype=torch.bool)
    later = torch.zeros(8)
    with torch.no_grad():
        later[goes_on] = target(torch.cat([state for state in batch.next_state if state is not None])).max(1).values
    values = policy(torch.cat(batch.state)).gather(1, torch.cat(batch.action))
    loss = nn.SmoothL1Loss()(values, (later * 0.9 + torch.cat(batch.reward)).unsqueeze(1))
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_value_(policy.parameters(), 100)
    optimizer.step()
    target.load_state_dict(
        {key: 0.1 * value + 0.9 * target.state_dict()[key] for key, value in policy.state_dict().items()}
    )
    print(loss.item())
