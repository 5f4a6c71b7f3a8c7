"""The fake CuPy's extensions."""
