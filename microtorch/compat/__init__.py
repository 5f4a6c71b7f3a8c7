"""What is here only because PyTorch programs, or files that were saved earlier, ask for it by name."""
