"""Layers and optimizers given odd but valid arguments, and misused as beginners misuse them."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.nn.utils import rnn


def through(layer, *shape, dtype=torch.float32):
    """A layer's text, output, gradients and state after one pass over random input."""
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    output = layer(x)
    output = output[0] if isinstance(output, tuple) else output
    output.backward(torch.rand(output.shape, dtype=dtype))
    return output, x.grad, [p.grad for p in layer.parameters()], layer.state_dict(), str(layer)


def attend(x, batch_first=False, **options):
    return nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=batch_first)(x, x, x, **options)


def stepped(kind, **options):
    """A parameter and its optimizer's state after two steps."""
    weight = nn.Parameter(torch.randn(3))
    optimizer = kind([weight], **options)
    for _ in range(2):
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
    return weight, optimizer.state_dict()["state"]


def case_half_precision_stays_half():
    images, steps = torch.rand(2, 2, 4, 4).half(), torch.rand(3, 2, 4).half()
    on_images = [nn.Conv2d(2, 2, 3), nn.ConvTranspose2d(2, 2, 3), nn.BatchNorm2d(2), nn.AvgPool2d(2), nn.MaxPool2d(2)]
    on_steps = [nn.GRU(4, 2), nn.LayerNorm(4), nn.GELU(), nn.Dropout(), nn.TransformerEncoderLayer(4, 2, 8)]
    outputs = [layer.half()(images) for layer in on_images] + [layer.half()(steps)[0] for layer in on_steps]
    return [(str(output.dtype), output.isfinite().all()) for output in outputs]


def case_half_precision_norms_of_large_values():
    x = torch.tensor([[-400.0, 400.0], [400.0, -400.0]]).half()
    return nn.LayerNorm(2).half()(x), nn.BatchNorm1d(2).half()(x)


def case_conv_numpy_sizes():
    return through(nn.Conv2d(np.int64(2), np.int64(4), np.int64(3), np.int64(2), np.int64(1)), 2, 2, 5, 5)[:-1]


def case_conv_list_sizes():
    return through(nn.Conv2d(2, 4, [3, 2], [1, 2], [1, 0], [2, 1], 2), 2, 2, 6, 6)


def case_conv_even_same():
    return through(nn.Conv1d(2, 3, 4, padding="same", padding_mode="circular"), 2, 6)


def case_conv_empty_batch():
    return through(nn.Conv2d(2, 3, 3), 0, 2, 5, 5)


def case_conv_double():
    return through(nn.Conv2d(2, 3, 3, dtype=torch.float64), 2, 5, 5, dtype=torch.float64)


def case_transposed_empty_batch():
    return through(nn.ConvTranspose2d(2, 4, 3, 2, groups=2), 0, 2, 3, 3)


def case_transposed_output_size():
    return nn.ConvTranspose2d(1, 1, 3, 2)(torch.rand(1, 1, 3, 3), output_size=torch.Size([1, 1, 8, 8]))


def case_linear_tensor_sizes():
    return through(nn.Linear(torch.tensor(3), torch.tensor(2)), 2, 3)


def case_conv_tensor_channels():
    return through(nn.Conv2d(torch.tensor(2), torch.tensor(3), 3), 1, 2, 4, 4)


def case_embedding_tensor_size():
    return nn.Embedding(torch.tensor([1, 4]).max() + 1, 2)(torch.tensor([4], dtype=torch.int32))


def case_embedding_empty():
    return nn.Embedding(3, 2)(torch.zeros(0, 4, dtype=torch.long))


def case_pool_ceil_mode():
    return through(nn.MaxPool2d(3, 2, ceil_mode=True), 1, 2, 6, 6)


def case_pool_indices():
    return nn.MaxPool2d(2, return_indices=True)(torch.rand(1, 2, 4, 4))


def case_pool_size_as_kernel():
    return F.avg_pool2d(torch.rand(1, 2, 3, 4), torch.Size([3, 4]))


def case_pool_tensor_as_kernel():
    return F.max_pool2d(torch.rand(1, 2, 4, 4), torch.tensor(2))


def case_pool_integers():
    return F.max_pool2d(torch.arange(16).view(1, 4, 4), 3, 1, 1)


def case_pool_empty_batch():
    return through(nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)), 0, 2, 8, 8)


def case_average_pool_without_padding():
    return through(nn.AvgPool2d(3, 2, 1, True, count_include_pad=False), 1, 2, 6, 6)


def case_adaptive_pool_uneven():
    return through(nn.AdaptiveAvgPool2d((7, None)), 1, 2, 5, 3)


def case_batch_norm_empty_batch():
    return through(nn.BatchNorm2d(2), 0, 2, 3, 3)


def case_batch_norm_cumulative():
    return through(nn.BatchNorm1d(np.int64(2), momentum=None, affine=False), 3, 2, 4)


def case_batch_norm_untracked():
    return through(nn.BatchNorm1d(2, track_running_stats=False).eval(), 3, 2)


def case_batch_norm_half_input():
    return nn.BatchNorm1d(2)(torch.rand(3, 2).half()).dtype == torch.float16


def case_layer_norm_half_input():
    return nn.LayerNorm(2)(torch.rand(3, 2).half()).dtype == torch.float16


def case_layer_norm_empty_batch():
    return through(nn.LayerNorm(3), 0, 3)


def case_dropout_transposed():
    return F.dropout(torch.rand(3, 4, 5).permute(2, 0, 1), 0.5), torch.rand(1)


def case_dropout_expanded():
    return F.dropout(torch.rand(4, 1).expand(4, 5), 0.5), F.dropout(torch.rand(6, 4)[::2].t(), 0.5)


def case_dropout_extremes():
    return F.dropout(torch.rand(3), 0), F.dropout(torch.rand(3), 1), torch.rand(1)


def case_dropout_channels_of_sequences():
    return nn.Dropout2d()(torch.rand(2, 4, 3)), nn.Dropout2d()(torch.rand(4, 3))


def case_dropout_after_conv_of_permuted_images():
    return F.dropout(nn.Conv2d(3, 2, 3)(torch.rand(2, 4, 4, 3).permute(0, 3, 1, 2)))


def case_dropout_after_conv1d_of_transposed():
    return F.dropout(nn.Conv1d(3, 2, 3)(torch.rand(2, 5, 3).transpose(1, 2)))


def case_dropout_after_conv():
    return F.dropout(F.max_pool2d(nn.BatchNorm2d(3)(nn.Conv2d(2, 3, 3)(torch.rand(2, 2, 6, 6))), 2))


def case_dropout_after_batch_first_lstm():
    return F.dropout(nn.LSTM(2, 3, batch_first=True)(torch.rand(2, 4, 2))[0])


def case_dropout_after_batch_first_attention():
    return F.dropout(attend(torch.rand(3, 2, 4), batch_first=True)[0])


def case_dropout_after_layer_norm_of_transposed():
    return F.dropout(nn.LayerNorm(4)(torch.rand(2, 4, 3).transpose(1, 2)))


def case_dropout_after_softmax_of_transposed():
    return F.dropout(torch.rand(3, 4).t().softmax(-1))


def case_dropout_after_cat_of_transposed():
    return F.dropout(torch.cat([torch.rand(3, 4).t(), torch.rand(3, 4).t()]))


def case_dropout_after_embedding_of_transposed():
    return F.dropout(nn.Embedding(5, 2)(torch.randint(5, (3, 4)).t()))


def case_dropout_after_batch_norm_of_transposed():
    return F.dropout(nn.BatchNorm1d(3)(torch.rand(2, 4, 3).transpose(1, 2)))


def case_dropout_after_pool_of_permuted_images():
    return F.dropout(F.max_pool2d(torch.rand(2, 4, 4, 3).permute(0, 3, 1, 2), 2))


def case_rand_like_expanded():
    return torch.rand_like(torch.rand(4, 1).expand(4, 5))


def case_view_after_reduction_of_permuted():
    return torch.rand(4, 5, 3).permute(2, 1, 0).sum(1).view(-1)


def case_view_after_attention_over_split_heads():
    heads = torch.rand(2, 3, 2, 4).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(2, 3, 8)


def case_view_after_conv():
    return nn.Conv2d(2, 3, 3)(torch.rand(2, 2, 5, 5)).view(2, -1)


def case_view_after_transposed_conv():
    return nn.ConvTranspose2d(2, 3, 3, 2, 1)(torch.rand(2, 2, 3, 3)).view(2, -1)


def case_lstm_unbatched():
    return through(nn.LSTM(3, 2, 2, bidirectional=True, dropout=0.5), 4, 3)


def case_lstm_empty_batch():
    return through(nn.LSTM(3, 2), 4, 0, 3)


def case_lstm_numpy_layer_count():
    return through(nn.LSTM(3, 2, np.int64(2), bias=False), 4, 2, 3)


def case_lstm_state_as_list():
    return nn.LSTM(3, 2)(torch.rand(4, 1, 3), [torch.rand(1, 1, 2), torch.rand(1, 1, 2)])


def case_gru_double():
    return through(nn.GRU(3, 2, 2, batch_first=True, dropout=0.5).double(), 2, 4, 3, dtype=torch.float64)


def case_cell_unbatched():
    return through(nn.GRUCell(np.int64(3), np.int64(2)), 3)


def case_pack_tensor_lengths():
    return tuple(rnn.pack_padded_sequence(torch.rand(3, 2, 1), [torch.tensor(3), torch.tensor(1)]))


def case_pack_sequence():
    return tuple(rnn.pack_sequence([torch.rand(2), torch.rand(3)], enforce_sorted=False))


def case_attention_unbatched():
    return attend(torch.rand(3, 4), average_attn_weights=False)


def case_attention_empty_batch():
    return attend(torch.rand(3, 0, 4))


def case_attention_mask_per_head():
    return attend(torch.rand(3, 2, 4), attn_mask=torch.rand(4, 3, 3))


def case_attention_fully_masked():
    return attend(torch.rand(3, 1, 4), key_padding_mask=torch.ones(1, 3).bool(), need_weights=False)


def case_attention_other_key_width():
    return nn.MultiheadAttention(4, 2, kdim=3, vdim=3)(torch.rand(2, 4), *torch.rand(2, 5, 3))


def case_encoder_norm_first():
    return through(nn.TransformerEncoderLayer(4, 2, 8, 0.2, F.gelu, norm_first=True), 3, 2, 4)


def case_cross_entropy_per_pixel():
    return F.cross_entropy(torch.rand(2, 3, 2, 2), torch.randint(3, (2, 2, 2)), torch.rand(3))


def case_cross_entropy_byte_target():
    return F.cross_entropy(torch.rand(2, 3), torch.tensor([0, 1], dtype=torch.uint8))


def case_cross_entropy_empty_batch():
    return F.cross_entropy(torch.rand(0, 3), torch.zeros(0, dtype=torch.long))


def case_mse_mixed_types():
    return F.mse_loss(torch.rand(2), torch.rand(2).double()), F.mse_loss(torch.rand(2), torch.tensor([0, 1]))


def case_adam_tensor_rate():
    return stepped(optim.Adam, lr=torch.tensor(0.1), betas=[0.8, 0.9])


def case_sgd_numpy_rate():
    return stepped(optim.SGD, lr=np.float64(0.1), momentum=np.float32(0.5), dampening=0.1, maximize=True)


def case_adamw_fused():
    return stepped(optim.AdamW, fused=True)


def case_rmsprop_centered():
    return stepped(optim.RMSprop, centered=True, momentum=0.5, foreach=False)


def case_refuses_conv_wrong_channels():
    nn.Conv2d(3, 4, 3)(torch.rand(2, 1, 5, 5))


def case_refuses_conv_flat_input():
    nn.Conv2d(1, 4, 3)(torch.rand(2, 25))


def case_refuses_conv_kernel_past_image():
    nn.Conv2d(1, 4, 7)(torch.rand(2, 1, 5, 5))


def case_refuses_conv_double_input():
    nn.Conv2d(1, 4, 3)(torch.rand(2, 1, 5, 5).double())


def case_refuses_conv_byte_input():
    nn.Conv2d(1, 4, 3)(torch.ones(2, 1, 5, 5, dtype=torch.uint8))


def case_refuses_conv_array_input():
    nn.Conv2d(1, 4, 3)(np.ones((2, 1, 5, 5), np.float32))


def case_refuses_conv_uneven_groups():
    nn.Conv2d(3, 4, 3, groups=2)


def case_refuses_conv_float_channels():
    nn.Conv2d(2, 8 / 2, 3)


def case_refuses_conv_float_padding():
    nn.Conv2d(1, 4, 3, padding=2 / 2)(torch.rand(2, 1, 5, 5))


def case_refuses_conv_zero_stride():
    nn.Conv2d(1, 4, 3, stride=0)(torch.rand(2, 1, 5, 5))


def case_refuses_conv_negative_padding():
    nn.Conv2d(1, 4, 1, padding=-1)(torch.rand(2, 1, 5, 5))


def case_refuses_conv_strided_same():
    nn.Conv2d(1, 4, 3, stride=2, padding="same")


def case_refuses_conv1d_on_images():
    nn.Conv1d(1, 4, 3)(torch.rand(2, 1, 5, 5))


def case_refuses_transposed_output_padding():
    nn.ConvTranspose2d(1, 1, 3, output_padding=1)(torch.rand(1, 1, 3, 3))


def case_refuses_pool_past_image():
    nn.MaxPool2d(2)(torch.rand(1, 1, 1, 1))


def case_refuses_pool_large_padding():
    nn.MaxPool2d(2, padding=2)(torch.rand(1, 1, 4, 4))


def case_refuses_pool_matrix():
    nn.MaxPool2d(2)(torch.rand(4, 4))


def case_refuses_pool_float_kernel():
    F.max_pool2d(torch.rand(1, 1, 4, 4), 2.0)


def case_refuses_adaptive_pool_vector():
    nn.AdaptiveAvgPool2d(2)(torch.rand(4))


def case_refuses_batch_norm_one_sample():
    nn.BatchNorm1d(3)(torch.rand(1, 3))


def case_refuses_batch_norm_wrong_features():
    nn.BatchNorm1d(3)(torch.rand(4, 1))


def case_refuses_batch_norm_wrong_rank():
    nn.BatchNorm2d(3)(torch.rand(4, 3))


def case_refuses_batch_norm_double_input():
    nn.BatchNorm1d(3)(torch.rand(4, 3).double())


def case_refuses_batch_norm_integers():
    nn.BatchNorm1d(3)(torch.ones(4, 3).long())


def case_refuses_layer_norm_wrong_shape():
    nn.LayerNorm(3)(torch.rand(3, 1))


def case_refuses_layer_norm_double_input():
    nn.LayerNorm(3)(torch.rand(2, 3).double())


def case_refuses_embedding_floats():
    nn.Embedding(3, 2)(torch.rand(2))


def case_refuses_embedding_negative_index():
    nn.Embedding(3, 2)(torch.tensor([-1]))


def case_refuses_embedding_list():
    nn.Embedding(3, 2)([1])


def case_refuses_embedding_padding_past_end():
    nn.Embedding(3, 2, padding_idx=3)


def case_refuses_dropout_percent():
    nn.Dropout(50)


def case_refuses_dropout_tuple():
    nn.Dropout()(nn.GRU(2, 2)(torch.rand(3, 2)))


def case_refuses_linear_tuple():
    nn.Linear(2, 2)(nn.GRU(2, 2)(torch.rand(3, 2)))


def case_refuses_linear_array():
    nn.Linear(2, 2)(np.ones((1, 2), np.float32))


def case_refuses_linear_float_size():
    nn.Linear(4 / 2, 2)


def case_refuses_lstm_wrong_features():
    nn.LSTM(3, 4)(torch.rand(5, 2, 2))


def case_refuses_lstm_wrong_rank():
    nn.LSTM(3, 4)(torch.rand(5, 2, 1, 3))


def case_refuses_lstm_double_input():
    nn.LSTM(3, 4)(torch.rand(5, 2, 3).double())


def case_refuses_lstm_stacked_single_state():
    nn.LSTM(3, 4, 2)(torch.rand(5, 2, 3), torch.zeros(2, 2, 4))


def case_refuses_lstm_no_steps():
    nn.LSTM(3, 4)(torch.rand(0, 2, 3))


def case_refuses_lstm_no_hidden_units():
    nn.LSTM(3, 0)


def case_refuses_gru_wrong_state_batch():
    nn.GRU(3, 4, batch_first=True)(torch.rand(5, 2, 3), torch.zeros(1, 2, 4))


def case_refuses_gru_double_state():
    nn.GRU(3, 4)(torch.rand(5, 2, 3), torch.zeros(1, 2, 4).double())


def case_refuses_rnn_unknown_nonlinearity():
    nn.RNN(3, 4, nonlinearity="gelu")


def case_refuses_cell_on_sequence():
    nn.LSTMCell(3, 4)(torch.rand(5, 2, 3))


def case_refuses_cell_wrong_state_batch():
    nn.GRUCell(3, 4)(torch.rand(2, 3), torch.zeros(1, 4))


def case_refuses_pack_unsorted():
    rnn.pack_padded_sequence(torch.rand(3, 2, 1), [1, 3])


def case_refuses_pack_zero_length():
    rnn.pack_padded_sequence(torch.rand(3, 2, 1), [3, 0])


def case_refuses_pad_sequence_of_lists():
    rnn.pad_sequence([[1, 2], [3]])


def case_refuses_attention_uneven_heads():
    nn.MultiheadAttention(5, 2)


def case_refuses_attention_wrong_width():
    attend(torch.rand(3, 2, 5))


def case_refuses_attention_wrong_mask_shape():
    attend(torch.rand(3, 2, 4), attn_mask=torch.zeros(2, 2))


def case_refuses_attention_transposed_padding_mask():
    attend(torch.rand(3, 2, 4), key_padding_mask=torch.zeros(3, 2).bool())


def case_refuses_attention_integer_mask():
    attend(torch.rand(3, 2, 4), key_padding_mask=torch.zeros(2, 3).long())


def case_refuses_attention_causal_without_mask():
    attend(torch.rand(3, 2, 4), is_causal=True)


def case_refuses_encoder_unknown_activation():
    nn.TransformerEncoderLayer(4, 2, activation="tanh")


def case_refuses_cross_entropy_float_classes():
    F.cross_entropy(torch.rand(2, 3), torch.tensor([0.0, 1.0]))


def case_refuses_cross_entropy_column_target():
    F.cross_entropy(torch.rand(2, 3), torch.tensor([[0], [1]]))


def case_refuses_cross_entropy_int32_target():
    F.cross_entropy(torch.rand(2, 3), torch.tensor([0, 1]).int())


def case_refuses_loss_class_called_on_tensors():
    nn.CrossEntropyLoss(torch.rand(2, 3), torch.tensor([0, 1]))


def case_refuses_binary_loss_integer_target():
    nn.BCELoss()(torch.rand(2), torch.tensor([0, 1]))


def case_refuses_logits_loss_integer_target():
    nn.BCEWithLogitsLoss()(torch.rand(2), torch.tensor([0, 1]))


def case_refuses_sequential_of_a_list():
    nn.Sequential([nn.ReLU()])


def case_refuses_optimizer_of_a_model():
    optim.SGD(nn.Linear(2, 2), lr=0.1)


def case_refuses_optimizer_of_a_method():
    optim.Adam(nn.Linear(2, 2).parameters)


def case_refuses_optimizer_of_a_tensor():
    optim.Adam(torch.ones(2, requires_grad=True))


def case_refuses_optimizer_of_nothing():
    optim.Adam(nn.ReLU().parameters())


def case_refuses_optimizer_of_a_result():
    optim.Adam([torch.ones(2, requires_grad=True) * 2])


def case_refuses_optimizer_text_rate():
    optim.Adam(nn.Linear(2, 2).parameters(), lr="1e-3")


def case_refuses_optimizer_beta_of_one():
    optim.Adam(nn.Linear(2, 2).parameters(), betas=(0.9, 1.0))


def case_refuses_nesterov_without_momentum():
    optim.SGD(nn.Linear(2, 2).parameters(), nesterov=True)


def case_refuses_lbfgs_without_closure():
    optim.LBFGS(nn.Linear(2, 2).parameters()).step()


def case_refuses_scheduler_of_a_model():
    optim.lr_scheduler.StepLR(nn.Linear(2, 2), 1)
