"""The front end. The user's Python always runs; each op, backward pass and optimizer step that it makes is an event.

entry.py     `compile`, which has a session follow a function or a module
session.py   follow one thread's events: put off those on a compiled path, and run the others
walk.py      run what has been put off, when a value is needed
learning.py  run an event eagerly, and learn what it does
shortcuts.py do what those do for a compiled path, quickly
legs.py      write a shortcut's functions
paths.py     the tree of the paths seen so far
operands.py  describe an event's arguments, so that it can be recognised and run again
deferred.py  the tensor that an event returns, until its value is read
training.py  a backward pass and an optimizer's step as events
replay.py    run events again: on arrays if the program left its path, and on tracers to compile them
results.py   turn what compiled code leaves in its buffers into tensors and their graph
policy.py    when to compile, and when to stop looking
pure.py      `pure=True`: repeat a path without the Python that led along it
witness.py   watch a call of a pure function, to learn how to do that
writing.py   write Python, for shortcuts and pure functions
"""
