"""Layers, one file for each family. Most hold parameters and settings, and leave the maths to `nn.functional`."""
