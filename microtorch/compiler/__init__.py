"""`microtorch.compile`: follow a program as it runs, and turn the stretches of ops that repeat into fused loops.

capture/   watch the ops go by, put off those on a known path, and decide what to compile
program/   run such a path on tracers, which turn array calls into steps; and simplify those
codegen/   fuse the steps into loops, and compile them with Numba

It knows no op, derivative or optimizer: they are traced as the array calls that they make.
"""

from microtorch.compiler.capture.entry import compile as compile
from microtorch.compiler.capture.entry import source as source
from microtorch.compiler.program.steps import CompileWarning as CompileWarning
