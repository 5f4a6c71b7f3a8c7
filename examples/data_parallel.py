"""Train one network on several processes, each with its share of every batch.

    mpiexec -n 2 python examples/data_parallel.py

However many processes there are, the batches and so the results are the same.
"""

import argparse
import time
from typing import Any

import microtorch as torch
from microtorch import distributed, nn
from microtorch.nn.parallel import DistributedDataParallel
from microtorch.utils.data import DataLoader, DistributedSampler, TensorDataset

ROWS, BATCH = 24_576, 1536


def main() -> None:
    """Learn to imitate a random network."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--threads", type=int, help="for each process (default: its share of the cores)")
    options = parser.parse_args()
    distributed.init_process_group()
    if options.threads:
        torch.set_num_threads(options.threads)
    if BATCH % distributed.get_world_size():
        parser.error(f"the number of processes must divide the batch of {BATCH}")

    torch.manual_seed(0)  # every rank makes the same data
    x = torch.randn(ROWS, 64)
    data = TensorDataset(x, (x @ torch.randn(64, 16) / 8).tanh() @ torch.randn(16, 1))
    sampler = DistributedSampler(data)
    loader: DataLoader[Any] = DataLoader(data, BATCH // distributed.get_world_size(), sampler=sampler)

    network = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    start = time.perf_counter()
    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        mean_loss = torch.zeros(())
        for inputs, targets in loader:
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()  # the ranks' gradients are averaged here
            optimizer.step()
            mean_loss += loss.detach() / len(loader)
        distributed.all_reduce(mean_loss, distributed.ReduceOp.AVG)
        if distributed.get_rank() == 0:
            print(f"epoch {epoch + 1}: loss {mean_loss:.4f}")
    if distributed.get_rank() == 0:
        print(f"{distributed.get_world_size()} process(es) took {time.perf_counter() - start:.2f} s")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
