"""Custom `autograd.Function`s, and whole Jacobians and Hessians."""

import torch
from torch.autograd import Function, Variable
from torch.autograd.function import once_differentiable
from torch.autograd.functional import hessian, jacobian


def leaf(values=(0.5, -1.5)):
    return torch.tensor(values, requires_grad=True)


def function(forward, backward):
    return type("Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


class ExpAndSign(Function):
    @staticmethod
    def forward(ctx, x, scale):
        result, sign = (x * scale).exp(), x.sign()
        ctx.save_for_backward(x, result, None)
        ctx.mark_non_differentiable(sign)
        ctx.scale = scale
        return result, sign, x * x, "text"

    @staticmethod
    def backward(ctx, for_result, for_sign, for_square, for_text):
        x, result, _ = ctx.saved_tensors
        return for_result * result * ctx.scale + for_square * 2 * x, None


def case_several_outputs_some_unused_to_third_order():
    x = leaf()
    outputs = ExpAndSign.apply(x, 0.5)
    derivatives = [outputs[0]]
    for _ in range(3):
        derivatives += torch.autograd.grad(derivatives[-1].sum(), x, create_graph=True)
    return outputs, derivatives, repr(outputs[0])


def case_gradient_reversal_survives_returning_its_input():
    x = leaf()
    for forward in (lambda ctx, x: x, lambda ctx, x: x.view_as(x)):
        function(forward, lambda ctx, grad: grad.neg() * 2)(x).sum().backward()
    return x.grad


def case_setup_context_and_needs_input_grad():
    class Product(Function):
        @staticmethod
        def forward(a, b):
            return a * b

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            seen.append(list(ctx.needs_input_grad))
            return grad * ctx.saved_tensors[1], None

    seen, x = [], leaf()
    Product.apply(x, torch.tensor([[1.0], [2.0]])).sum().backward()
    return x.grad, seen, Product.apply(x.detach(), x.detach())


def case_mark_dirty():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x.exp_()

    x = leaf()
    hidden = x * 2
    result = function(forward, lambda ctx, grad: grad * ctx.saved_tensors[0])(hidden)
    hidden.sum().backward()
    return result is hidden, hidden, x.grad


def case_recomputing_inside_backward():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    def backward(ctx, grad):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            (1 - x.sin()).backward(grad)
        return -x.grad

    x = leaf()
    function(forward, backward)(x).sum().backward()
    return x.grad


def case_refuses_a_changed_saved_tensor():
    hidden = leaf() * 1
    result = ExpAndSign.apply(hidden, 1)[0]
    hidden += 1
    result.sum().backward()


def case_refuses_too_few_gradients():
    function(lambda ctx, a, b: a + b, lambda ctx, grad: grad)(leaf(), leaf()).sum().backward()


def case_refuses_a_gradient_of_the_wrong_shape():
    function(lambda ctx, x: x * 2, lambda ctx, grad: grad.sum())(leaf()).sum().backward()


def case_refuses_a_gradient_for_a_number():
    function(lambda ctx, x, n: x * n, lambda ctx, grad: (grad, grad))(leaf(), 2).sum().backward()


def case_refuses_to_differentiate_once_differentiable_twice():
    x = leaf()
    y = function(lambda ctx, x: x * 2, once_differentiable(lambda ctx, grad: grad * 2))(x)
    torch.autograd.grad((y * y).sum(), x, create_graph=True)[0].sum().backward()


def case_variable_is_a_leaf_on_the_same_memory():
    data = torch.ones(2)
    variable = Variable(data, requires_grad=True)
    data += 1
    return variable, data, isinstance(data, Variable), Variable(variable * 2)


def case_jacobians_of_tensors_and_tuples():
    a, b = torch.randn(2, 3), torch.randn(3)
    both = jacobian(lambda a, b: (a @ b, b.sin(), torch.ones(1)), (a, b))
    return both, jacobian(lambda b: b.softmax(0), b), jacobian(torch.exp, leaf(), create_graph=True)


def case_hessians():
    a, b = torch.randn(2, 2), torch.randn(2)
    return hessian(lambda a, b: (a @ b).tanh().sum(), (a, b)), hessian(lambda b: (b**3).sum(), b), hessian(torch.sum, b)


def case_refuses_a_hessian_of_a_vector():
    hessian(torch.exp, torch.ones(2))


def case_refuses_an_unused_input_when_strict():
    jacobian(lambda a, b: a * 2, (torch.ones(1), torch.ones(1)), strict=True)
