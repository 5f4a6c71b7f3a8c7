"""From array calls to a program.

steps.py     what a step is
tracers.py   objects that act as arrays and numbers, and note what is done with them
recorder.py  turn that into steps
products.py  the same, for matrix products
indexing.py  the same, for reading and writing by index
library.py   NumPy's functions, for tracers
simplify.py  drop dead and repeated steps
"""
