"""The fake CuPy's counterpart of SciPy."""
