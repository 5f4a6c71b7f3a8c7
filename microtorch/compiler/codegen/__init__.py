"""From a program to machine code.

fusion.py      group steps into loops
emit.py        write each loop as Python for Numba
intrinsics.py  what those loops call
planning.py    give each buffer a place in memory
native.py      compile the loops, and cache them
blas.py        find the matrix product
twister.py     draw random words quickly
linking.py     call them in order
"""
