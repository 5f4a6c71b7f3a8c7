"""Data sets, and the `DataLoader` that serves them in batches."""

from microtorch.compat import unsupported as _unsupported
from microtorch.utils.data.collate import *
from microtorch.utils.data.dataloader import *
from microtorch.utils.data.dataset import *
from microtorch.utils.data.distributed import DistributedSampler as DistributedSampler
from microtorch.utils.data.sampler import *
from microtorch.utils.data.worker import *

_unsupported.explain_missing_names(__name__)
