"""`microtorch.compile`: record the array calls of one run, and replay them as fused loops. One stage a file:

dispatch.py    choose, at each call, between replaying, tracing and running as usual
watching.py    see which lines of Python a run executes
guards.py      list everything that those lines could read, as conditions for a replay
kinds.py       which objects that is possible for
conditions.py  write conditions as Python
snapshot.py    notice, and undo, a change to any of it
dry_run.py     run the function once more, on tracers, changing nothing
proxies.py     the tracers, for arrays and for numbers
recorder.py    turn what is done to them into steps
products.py    the same, for matrix products
indexing.py    the same, for reading and writing by index
library.py     NumPy's functions, for tracers
program.py     what a step is
simplify.py    drop dead and repeated steps
fusion.py      group steps into loops
emit.py        write each loop as Python for Numba
planning.py    give each buffer a place in memory
native.py      compile the loops, and cache them
linking.py     call them in order
intrinsics.py  what those loops call
replay.py      the Python around them: guards before, results after
inputs.py      how tensors get in
results.py     how they get out

It sees array calls only, and knows no op, derivative or optimizer.
"""

from microtorch.compiler.dispatch import CompileWarning as CompileWarning
from microtorch.compiler.dispatch import compile as compile
from microtorch.compiler.dispatch import source as source
