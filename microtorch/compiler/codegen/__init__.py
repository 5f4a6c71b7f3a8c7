"""From a program to machine code.

fusion.py       group steps into loops
recomputing.py  let large loops work out cheap values again, instead of reading them
sharing.py      decide which loops to cut into pieces for threads
emit.py         write each loop as Python for Numba
intrinsics.py   what those loops call
products.py     matrix products, with the inner loops of tiles.py
convolution.py  the direct convolution, likewise, on the layout of canvas.py
planning.py     give each buffer a place in memory
native.py       compile the loops, and cache them
twister.py      draw random words quickly
linking.py      call them in order
team.py         run pieces on several threads, which talk through atomics.py
"""
