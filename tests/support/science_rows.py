"""The op table's rows for linear algebra and special functions."""
