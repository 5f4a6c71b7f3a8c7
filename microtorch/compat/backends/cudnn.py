"""cuDNN is never used. These flags may be set, and do nothing."""

deterministic = False
benchmark = False
enabled = True
