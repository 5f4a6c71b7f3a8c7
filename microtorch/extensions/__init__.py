"""What PyTorch programs expect of autograd besides the chain rule. Each file attaches to a seam of ../engine.

declaring.py      `@op`, `@view_op` and `@composite`, as the catalogue of ops uses them
events.py         functions that are intercepted whole         this_thread.interceptor
grad_mode.py      `no_grad` and its kin                        this_thread.recording
views.py          tensors that show another's memory           Op.record, TensorBase._current_node
inplace.py        writes to a tensor                           a kind of Op
joint.py          one backward function for all inputs         a kind of Op
outputs.py        ops with several outputs                     a kind of Op, and a gradient that can be added
sparse.py         gradients that add up lazily                 a gradient that can be added
hooks.py          users' code within a pass                    Node.hooks
passes.py         a pass with hooks and sparse gradients       BackwardPass.total
pruning.py        a pass that wants only some gradients        BackwardPass.vjp
higher_order.py   a pass that is itself recorded               BackwardPass.saved, BackwardPass.accumulate
adjoints.py       the ops that this pass needs
differentiate.py  `backward` and `grad`, which choose a pass
"""
