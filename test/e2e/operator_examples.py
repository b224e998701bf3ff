"""Arguments for every row of the operator table.

`add("names", *args, **kwargs)` offers one call to every overload of each name. test_operators.py
makes it on those that accept it, and again with its float32 tensors cast to other dtypes.
"""

from collections import defaultdict
from math import inf, nan
from typing import Any

import torch
from torch import tensor

from oracle import Call

EXAMPLES: defaultdict[str, list[Call]] = defaultdict(list)

_generator = torch.Generator().manual_seed(0)


def add(names: str, *args: Any, **kwargs: Any) -> None:
    for name in names.split():
        EXAMPLES[name].append(Call(args, kwargs))


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=_generator)


def rand(*shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=_generator)


def randint(low: int, high: int, *shape: int) -> torch.Tensor:
    return torch.randint(low, high, shape, generator=_generator)


X, Y, ROW, POINT = randn(4, 6) * 2, randn(4, 6) * 2, rand(6) + 1, tensor(1.5)
CUBE, SQUARE, EMPTY = randn(3, 4, 6), randn(4, 4), randn(0, 6)
EDGES = tensor([0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 4, inf, -inf, nan])
WIDE = torch.cat([randn(36) * 2, EDGES])
TIES = tensor([[1, 3, 3, 0, 0, 3], [2, nan, 5, 7, 1, 1], [-inf] * 6, [4, 4, 4, 1, 1, 1]])
MASK, INTEGERS, COUNTS = X > 0, randint(-20, 20, 4, 6), randint(0, 6, 6)
SIGNAL, IMAGE, VOLUME = randn(2, 4, 9), randn(2, 4, 7, 8), randn(2, 4, 5, 6, 7)
SCALE, SHIFT, VARIANCE = randn(4), randn(4), rand(4) + 0.5

# Arithmetic
add(
    """square reciprocal neg negative abs absolute sign sgn signbit angle floor ceil trunc fix round
    special_round frac nan_to_num frexp exp exp2 special_exp2 expm1 special_expm1 log log2 log10
    log1p special_log1p sqrt rsqrt sin cos tan asin arcsin acos arccos atan arctan sinh cosh tanh
    asinh arcsinh acosh arccosh atanh arctanh erf special_erf erfc special_erfc deg2rad rad2deg""",
    WIDE,
)
for operands in (X, ROW), (X, 2.7), (3, ROW):
    add("remainder pow float_power", *operands)
for operands in (X, ROW), (X, 2.7):
    add("add sub subtract rsub mul multiply true_divide floor_divide fmod copysign", *operands)
    add("div divide", *operands)
    add("div divide", *operands, rounding_mode="floor")
    add("div", *operands, rounding_mode="trunc")
for exponent in 0, 2, 3, 5, -2.0:
    add("pow", WIDE, exponent)
add("pow", X, 0.5)
add("pow", X, -0.5)
add("pow", INTEGERS, COUNTS - 1)
add("add sub rsub", X, Y, alpha=3)
add("atan2 arctan2 hypot logaddexp logaddexp2 nextafter copysign", EDGES, EDGES[:, None].clone())
add("ldexp", X, COUNTS)
add("addcmul addcdiv", X, Y, ROW, value=3)
add("lerp", X, Y, 0.3)
add("lerp", X, Y, rand(6))
add("round", X * 10, decimals=1)
add("nan_to_num", EDGES, 1.0, 2.0, -2.0)
add("gcd lcm", INTEGERS * 6, COUNTS * 4)
add("bitwise_not", INTEGERS)
add("bitwise_not", MASK)
for operands in (INTEGERS, COUNTS), (INTEGERS, 3):
    add("__and__ __or__ __xor__ __lshift__ __rshift__", *operands)
for operands in (INTEGERS, COUNTS), (INTEGERS, 3), (37, COUNTS):
    add("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", *operands)

# Comparison
for operands in (EDGES, EDGES[:, None].clone()), (WIDE, 0.5):
    add("eq ne not_equal lt less le less_equal gt greater ge greater_equal", *operands)
    add("clamp clip clamp_min clamp_max", *operands)
add(
    "logical_and logical_or logical_xor maximum minimum max min fmax fmin heaviside isclose",
    EDGES,
    EDGES[:, None].clone(),
)
add("isnan isinf isposinf isneginf isfinite isreal logical_not", EDGES)
add("isclose", X, Y, 0.5, 0.25, True)
add("isin", TIES, EDGES, invert=True)
add("isin", TIES, 3)
add("isin", 4, TIES)
for branches in (X, ROW), (X, 2), (-inf, X), (1, 2.5):
    add("where", MASK, *branches)
add("masked_fill", X, MASK, -3)
add("masked_fill", X, MASK[0].clone(), POINT)
add("clamp", WIDE, -1, 2)
add("clamp", WIDE, None, 1.5)

# Activation
add(
    """relu relu6 leaky_relu rrelu elu celu selu silu mish sigmoid special_expit log_sigmoid
    hardsigmoid hardswish hardtanh softplus hardshrink softshrink""",
    WIDE,
)
add("gelu glu", X)
add("gelu", X, approximate="tanh")
add("elu", X, 0.5, 2.0, 3.0)
add("softplus threshold", X, 2, 3)
add("prelu", CUBE, SCALE)
add("_prelu_kernel", X, ROW)
add("native_dropout", X, 0.5, False)
for scores, axis in (CUBE, 1), (TIES, -1), (POINT, 0):
    add("softmax special_softmax log_softmax _safe_softmax", scores, axis)
add("special_log_softmax", X, 0)
add("_softmax _log_softmax", X, 1, False)

# Creation. The contents of `empty` are unspecified, and test_operators.py does not compare them.
add("zeros ones empty", [2, 3])
add("zeros_like ones_like empty_like zero", X)
add("new_zeros new_ones new_empty", X, [2])
add("empty_strided empty_permuted", [2, 3], [1, 0])
add("new_empty_strided", X, [2, 3], [1, 2])
add("full", [2, 3], 0.1)
add("full_like fill", X, 3)
add("fill", X, POINT)
add("new_full", X, [3], -2)
add("scalar_tensor", 2.5)
add("arange eye", 5)
add("arange eye", 3, 7)
add("arange", 1, -2, -0.3)
for bounds in (0.5, 2), (POINT, 3), (-1, POINT), (POINT, tensor(-2.0)):
    add("linspace logspace", *bounds, 7)
add("tril_indices triu_indices", 4, 5, -1)
for options in (), (False,):
    add("hann_window hamming_window blackman_window bartlett_window", 9, *options)
add("hamming_window", 8, True, 0.6)
add("hamming_window", 8, True, 0.6, 0.3)

# Reduction
add("sum prod mean nansum nanmean any all count_nonzero trace amax amin max min argmax argmin", X)
add("aminmax var var_mean std std_mean norm linalg_vector_norm linalg_matrix_norm linalg_norm", X)
add("sum mean nansum nanmean any all amax amin logsumexp special_logsumexp", CUBE, [0, -1], True)
add("prod any all count_nonzero max min argmax argmin", TIES, 1)
add("max min argmax cumsum cummax prod", POINT, -1)
add("sum mean nansum nanmean logsumexp", TIES, [1])
add("sum mean any all logsumexp", EMPTY, [0])
add("_is_any_true _is_all_true", MASK)
add("sum", X, [], dtype=torch.float64)
add("count_nonzero frobenius_norm", CUBE, [0, 2])
add("sum_to_size", CUBE, [4, 1])
add("var var_mean std std_mean", CUBE, [1], False, True)
add("var var_mean std std_mean", CUBE, [0, 1], correction=2)
for order in 0, 1, 3, inf, -inf:
    add("norm linalg_vector_norm", CUBE, order, [1], True)
add("norm", X, 1, [1], False, dtype=torch.float64)
add("norm", X, 1, dtype=torch.float64)
for order in 1, -inf, "fro":
    add("linalg_norm linalg_matrix_norm", CUBE, order, [2, 0])
add("renorm", X, 2, 0, 4.0)
add("cumsum cumprod logcumsumexp", CUBE, 1)
add("cummax cummin", TIES, -1)
add("diff", X, 2, 0, Y, Y)
add("trapezoid trapz cumulative_trapezoid", X, ROW)
add("trapezoid trapz cumulative_trapezoid", X, dx=2.0, dim=0)

# Sorting
add("sort argsort", TIES, stable=True, descending=True)
add(
    "sort argsort msort median nanmedian", torch.randperm(12, generator=_generator).view(3, 4) * 1.0
)
add("median nanmedian", tensor([[3, 1, nan, 2], [5, 8, 6, 7]]), 1)
add("topk kthvalue", tensor([[3.0, 1, 9, 2], [5, 8, 6, 7]]), 2, 0)
add("topk", tensor([3.0, 1, 9, 2, nan]), 3, -1, False)
add("mode", tensor([[1.0, 3, 3, 0, 0, 3], [4, 4, 4, 1, 1, 1]]))
STEPS = tensor([-2.0, -1, 0, 0, 1, 4])
add("searchsorted", STEPS, EDGES, right=True)
add("searchsorted", STEPS, 0)
add("searchsorted", X, Y, sorter=X.argsort())
add("bucketize", EDGES, STEPS)
add("bucketize", 1, STEPS)
add("histc", INTEGERS.float(), 5, -10, 10)
add("histc", STEPS, 3)
add("histc", STEPS, 2048, -4, 4)
add("nonzero_static", MASK, size=20)

# Indexing
PICKS, PLACES = tensor([3, 0, 2]), torch.stack([torch.arange(4).roll(k) for k in range(5)], 1)[:3]
for indices in [PICKS - 3], [None, PICKS], [PICKS[:, None] // 2, None, -PICKS]:
    add("index _unsafe_index", CUBE, indices)
add("index_put _unsafe_index_put", X, [PICKS], ROW)
add("index_put", CUBE, [None, COUNTS // 2, COUNTS], ROW, True)
add("index_put", X, [MASK], POINT)
add("index_put", CUBE, [None, MASK], randn(3, int(MASK.sum())), True)
add("_unsafe_masked_index", ROW, PICKS < 3, [PICKS * 2], 7)
add("_unsafe_masked_index_put_accumulate", ROW, PICKS < 3, [PICKS * 2], randn(3))
add("masked_scatter", X, MASK, Y)
add("embedding", X, PLACES)
add("embedding_renorm", X, PICKS, 4.0, 2.0)
for mode in range(3):
    bags = X, COUNTS // 2, tensor([0, 2, 2, 5]), False, mode
    add("embedding_bag _embedding_bag _embedding_bag_forward_only", *bags)
add("embedding_bag", X, COUNTS // 2, tensor([0, 2, 6]), False, 0, False, ROW, True, 1)
add("index_select", CUBE, -2, PICKS)
add("gather", X, 0, PLACES)
add("take take_along_dim", X, PLACES)
add("take_along_dim", X, PICKS[None], 1)
add("put", X, PICKS - 2, randn(3), True)
add("scatter scatter_add", X, 0, PLACES, Y)
add("scatter", X, 0, PLACES, 2)
add("scatter", X, 1, PLACES, Y, reduce="multiply")
add("scatter", X, 1, PLACES, 2, reduce="add")
for mode in "prod", "mean", "amax", "amin":
    add("scatter_reduce", X, 1, PLACES // 2, Y, mode, include_self=mode == "prod")
    add("index_reduce", X, 1, COUNTS, Y, mode, include_self=mode != "prod")
add("index_copy", X, 0, PICKS, randn(3, 6))
add("index_add", X, 1, COUNTS, Y, alpha=2)
add("index_fill", X, 1, PICKS - 2, 5)
add("index_fill", X, 0, PICKS, POINT)
add("one_hot", PLACES, 5)

# Movement
add("cat concat concatenate stack", [X, Y, INTEGERS], -1)
add("cat", [X, EMPTY, tensor([]), Y])
add("hstack vstack row_stack dstack column_stack cartesian_prod", [ROW, -ROW])
add("_chunk_cat", [X, ROW, CUBE], 0, 2)
add("block_diag", [X, POINT, ROW])
add("repeat tile", X, [2, 1, 3])
add("repeat_interleave", X, 3, 1)
add("repeat_interleave", PICKS, output_size=5)
add("repeat_interleave", CUBE, PICKS, 0, output_size=5)
add("roll", CUBE, [1, -8], [0, 2])
add("roll flip", X, [1])
add("fft_fftshift fft_ifftshift flipud fliplr rot90 tril triu diag_embed", CUBE)
add("rot90", CUBE, -1, [2, 0])
add("pixel_shuffle channel_shuffle native_channel_shuffle", IMAGE, 2)
add("pixel_unshuffle", CUBE, 2)
for mode in "constant", "reflect", "replicate", "circular":
    add("pad", IMAGE, [2, 3, -1, 2], mode)
add("constant_pad_nd", X, [1, -2], 7)
add("reflection_pad1d replication_pad1d _pad_circular", SIGNAL, [3, 2])
add("reflection_pad2d replication_pad2d", IMAGE, [1, 2, 3, 0])
add("reflection_pad3d replication_pad3d", VOLUME, [1, 2, 3, 0, 1, 1])
add("tril triu diag diagflat", X, -1)
add("diag", ROW, 2)
add("diag_embed", X, -1, 2, 0)

# Product
MATRIX, BATCH = randn(6, 5), randn(3, 6, 5)
add("linear", CUBE, X, SHIFT)
add("linear", ROW, X)
for operands in (CUBE, MATRIX), (ROW, BATCH), (CUBE, ROW), (ROW, ROW), (randn(2, 1, 4, 6), BATCH):
    add("matmul", *operands)
add("mm linalg_matmul", X, MATRIX)
add("mm", randn(3, 0), EMPTY)
add("_int_mm", INTEGERS.char(), INTEGERS.T.contiguous().char())
add("bmm", CUBE, BATCH)
add("mv inner kron linalg_vecdot", X, ROW)
add("dot vdot outer ger", ROW, X[0].clone())
add("addmm", randn(5), X, MATRIX, beta=2, alpha=3)
add("addmm", torch.full([5], nan), X, MATRIX, beta=0)
add("addmv", SHIFT, X, ROW)
add("baddbmm addbmm", randn(4, 5), CUBE, BATCH, alpha=2)
EXPERTS = randn(3, 8, 16)
ROUTED = randn(10, 8), EXPERTS, tensor([3, 3, 10], dtype=torch.int32)
add("_grouped_mm grouped_mm_fallback", *ROUTED)
add("_grouped_mm", randn(3, 4, 8), EXPERTS)
add("addr", X, SCALE, ROW, beta=2)
add("cross", CUBE, randn(3, 4, 6))
add("linalg_cross", CUBE, randn(3, 1, 6), dim=0)
add("linalg_multi_dot chain_matmul", [SQUARE, X, MATRIX])
add("matrix_power linalg_matrix_power", SQUARE, 3)
add("vander linalg_vander", ROW)
add("einsum", "bik,bkj->bji", [CUBE, BATCH])
add("einsum", "ii, ij, ...j", [SQUARE, X, BATCH.mT.contiguous()])
add("einsum", "i...k, j -> ...j", [CUBE, ROW])
add("tensordot", CUBE, BATCH, [0, 2], [0, 1])
add("bilinear", SQUARE, X, CUBE, randn(3))

# Solver
SYSTEMS = randn(3, 4, 4)
add("det linalg_det logdet slogdet linalg_slogdet inverse linalg_inv", SYSTEMS)
add("linalg_det linalg_slogdet", SQUARE * tensor([1, 0, 1, 1]))
add("linalg_solve", SYSTEMS, X)
add("linalg_solve", SYSTEMS, SHIFT)
add("linalg_solve", SQUARE, randn(2, 6, 4), left=False)
add("linalg_solve_triangular", SYSTEMS, X, upper=True)
add("linalg_solve_triangular", SQUARE, randn(2, 6, 4), upper=True, left=False, unitriangular=True)
for upper in False, True:
    add("cholesky linalg_cholesky linalg_cholesky_ex", CUBE @ CUBE.mT, upper=upper)
    add("cholesky_solve", X, SYSTEMS, upper)
    add("cholesky_inverse", SYSTEMS, upper)
    add("triangular_solve", X, SYSTEMS, upper, True)
add("linalg_inv_ex", SYSTEMS)
add("linalg_solve_ex", SYSTEMS, X)
add("linalg_tensorinv", SQUARE.reshape(2, 2, 4))
add("linalg_tensorsolve", SQUARE.reshape(2, 4, 2), SQUARE[0], [0, 2])

# Convolution
add("conv1d", SIGNAL, randn(6, 2, 3), ROW, [2], [1], [1], 2)
add("conv1d", SIGNAL[0].clone(), randn(6, 4, 4), None, [1], "same")
add("conv2d", IMAGE, randn(6, 4, 3, 2), ROW, [2, 1], [1, 2], [1, 2])
add("conv2d", IMAGE, randn(4, 1, 3, 3), None, [1], "same", [2], 4)
add("conv3d", VOLUME, randn(6, 4, 2, 3, 3), ROW)
add("conv3d", VOLUME, randn(6, 4, 1, 1, 2), None, [1], "valid")
add("conv_transpose1d", SIGNAL, randn(4, 3, 3), ROW, [3], [4], [2], 2, [2])
add("conv_transpose2d", IMAGE, randn(4, 6, 2, 3), ROW, [2, 2], [0, 1], [1, 0])
add("conv_transpose3d", VOLUME, randn(4, 2, 2, 2, 2))
for transposed in False, True:
    general = IMAGE, randn(4, 4, 3, 3), SHIFT, [2, 2], [1, 1], [1, 1], transposed, [0, 0], 1
    add("convolution", *general)
    add("_convolution", *general, False, False, True, True)
add("im2col", IMAGE, [2, 3], [2, 1], [1, 1], [2, 2])
add("col2im", randn(2, 12, 9), [5, 6], [2, 3], [1, 1], [1, 1], [2, 2])

# Pooling
for rank, batch in enumerate([SIGNAL, IMAGE, VOLUME], 1):
    pools = f"avg_pool{rank}d max_pool{rank}d max_pool{rank}d_with_indices"
    add(pools, batch, [2] * rank)
    add(pools, batch, [3] * rank, [2] * rank, [1] * rank, ceil_mode=True)
    for size in 1, 4:
        add(f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", batch, [size] * rank)
add("_adaptive_avg_pool2d", IMAGE, [9, 3])
add("_adaptive_avg_pool3d", VOLUME, [2, 3, 4])
add("avg_pool2d", IMAGE, [3, 3], [2, 2], [1, 1], True, False)
add("avg_pool2d", IMAGE, [3, 2], divisor_override=5)
add("max_pool2d_with_indices", TIES[None], [2, 2], [1, 1], [1, 0], [1, 2])
add("max_unpool2d", randn(1, 2, 2), tensor([[[0, 3], [9, 14]]]), [4, 4])
add("max_unpool3d", randn(1, 1, 1, 2), tensor([[[[5, 2]]]]), [2, 2, 4], [2, 2, 2], [0, 0, 0])

# Normalization
add("layer_norm native_layer_norm", CUBE, [4, 6], X, Y, 1e-3)
add("layer_norm rms_norm", CUBE / 1000, [6])
add("rms_norm _fused_rms_norm", CUBE, [6], ROW, 1e-3)
add("group_norm", IMAGE, 2, SCALE, SHIFT)
add("native_group_norm", SIGNAL, SCALE, None, 2, 4, 9, 2, 1e-5)
add("instance_norm batch_norm", IMAGE, SCALE, SHIFT, None, None, True, 0.1, 1e-5, False)
add("instance_norm batch_norm", IMAGE, SCALE, SHIFT, SHIFT, VARIANCE, False, 0.1, 1e-5, False)
add(
    "native_batch_norm _native_batch_norm_legit",
    IMAGE,
    None,
    SHIFT,
    SHIFT,
    VARIANCE,
    False,
    0.1,
    1e-5,
)
add("_native_batch_norm_legit", SIGNAL, SCALE, SHIFT, True, 0.1, 1e-5)
add(
    "_native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update",
    *(IMAGE, SCALE, SHIFT, SHIFT, VARIANCE, 0.1, 1e-5),
)
add("_weight_norm", X, randn(4, 1))

# Attention
QUERY, KEY, VALUE = randn(2, 4, 4, 8), randn(2, 4, 6, 8), randn(2, 4, 6, 8)
SDPA = "scaled_dot_product_attention"
add(f"{SDPA} _scaled_dot_product_flash_attention_for_cpu", QUERY, KEY, VALUE)
add(SDPA, QUERY, KEY, VALUE, is_causal=True, scale=0.2)
add(SDPA, QUERY, KEY, VALUE, MASK & (torch.arange(4) > 0)[:, None])
add(SDPA, QUERY, randn(2, 2, 6, 8), randn(2, 2, 6, 5), X, enable_gqa=True)
add(SDPA, randn(4, 8), randn(3, 6, 8), randn(6, 8))
add(SDPA, randn(2, 3, 2, 4, 8), randn(3, 2, 6, 8), randn(3, 2, 6, 8))
HEADS = 6, 2, randn(18, 6) / 2, randn(18), randn(6, 6), ROW
PADDING = torch.arange(4) >= tensor([[4], [2], [3]])
add("_native_multi_head_attention", CUBE, CUBE, CUBE, *HEADS, PADDING, True, True, 1)
for first in False, True:
    rest = ROW, -ROW, ROW, ROW, X, SHIFT, randn(6, 4), ROW
    add("_transformer_encoder_layer_fwd", CUBE, *HEADS, first, first, 1e-5, *rest)

# Recurrent
for name, gates in ("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4):
    weights = [randn(5 * gates, 6) / 2, randn(5 * gates, 5) / 2, randn(5 * gates), randn(5 * gates)]
    # PyTorch exports an LSTM's final state with the right shape only for a batch of one.
    batch = 1 if name == "lstm" else 4
    state, states = randn(4, 5), randn(2, batch, 5)
    add(f"{name}_cell", X, [state, -state] if gates == 4 else state, *weights)
    initial = [states, -states] if gates == 4 else states
    add(name, randn(3, batch, 6), initial, weights * 2, True, 1, 0.0, False, True, False)

# Resampling
for rank, batch, linear in (1, SIGNAL, "linear"), (2, IMAGE, "bilinear"), (3, VOLUME, "trilinear"):
    size, factors = [11, 4, 14][:rank], [1.7, 2.0, 0.6][:rank]
    nearest = f"upsample_nearest{rank}d _upsample_nearest_exact{rank}d"
    add(nearest, batch, size)
    add(nearest, batch, None, factors)
    smooth = f"upsample_{linear}{rank}d"
    if rank == 2:
        smooth += " upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
    add(smooth, batch, size, True)
    add(smooth, batch, None, False, factors)
for mode in range(3):
    for padding in range(3):
        add("grid_sampler_2d", IMAGE, randn(2, 3, 5, 2), mode, padding, mode == padding)
add("grid_sampler grid_sampler_3d", VOLUME, randn(2, 2, 3, 4, 3), 0, 2, False)
add("affine_grid_generator", randn(2, 2, 3), [2, 1, 4, 5], False)
add("affine_grid_generator", randn(2, 3, 4), [2, 1, 3, 4, 5], True)

# Loss
P, SIGNS, CLASSES = rand(4, 6), MASK * 2.0 - 1, tensor([5, 0, 2, 2])
add("dist cdist pairwise_distance cosine_similarity", X, Y)
add("_cdist_forward", CUBE, Y, 1.0, None)
add("cdist", randn(30, 6), Y)
add("pdist _pdist_forward", X, 3.0)
for reduction in range(3):
    add("l1_loss mse_loss smooth_l1_loss huber_loss kl_div", X, P, reduction)
    add("nll_loss nll_loss_nd nll_loss_forward cross_entropy_loss", X, CLASSES, ROW, reduction, 0)
    add("cross_entropy_loss", CUBE, randint(0, 4, 3, 6), VARIANCE, reduction, 1, 0.2)
    add("cross_entropy_loss", X, P, ROW, reduction, -100, 0.2)
add("nll_loss2d nll_loss2d_forward", IMAGE, randint(0, 4, 2, 7, 8), None, 1, -100)
add("binary_cross_entropy", rand(4, 6), P, ROW)
add("binary_cross_entropy_with_logits", X, P, ROW, ROW)
add("poisson_nll_loss", X, P * 4, True, True, 1e-8, 0)
add("soft_margin_loss hinge_embedding_loss", X, SIGNS)
add("margin_ranking_loss", X, Y, SIGNS, 0.5)
add("cosine_embedding_loss", X, Y, tensor([1, -1, -1, 1]))
add("triplet_margin_loss", X, Y, P, swap=True)
add("multi_margin_loss", X, CLASSES, 2, 0.5, ROW)
add("multilabel_margin_loss", X, randint(-1, 6, 4, 6))

# Special
add(
    """logit special_logit special_entr sinc special_sinc lgamma special_gammaln digamma
    special_digamma special_psi special_ndtr special_log_ndtr special_ndtri special_erfcx erfinv
    special_erfinv special_i0e special_i1e special_spherical_bessel_j0""",
    WIDE,
)
add(
    """i0 special_i0 special_modified_bessel_i0 special_i1 special_modified_bessel_i1 special_i0e
    special_i1e special_bessel_j0 special_bessel_j1 special_erfcx special_log_ndtr lgamma""",
    X * 12,
)
add("logit", P, 0.2)
for operands in (X, ROW + 1), (X, 3), (2, ROW):
    add("xlogy special_xlogy special_xlog1py special_zeta", *operands)
add("mvlgamma special_multigammaln", ROW + 1, 3)
add("polygamma special_polygamma", 2, X)

# Gradient
add("_softmax_backward_data _log_softmax_backward_data", X, P, 1, torch.float32)
add("native_dropout_backward", X, MASK, 2.0)
POOLED = randn(2, 4, 4, 4)
add("avg_pool2d_backward", POOLED, IMAGE, [3, 3], [2, 2], [1, 1], False, False, None)
add("_adaptive_avg_pool2d_backward", POOLED, IMAGE)
_, WINNERS = torch.nn.functional.max_pool2d(IMAGE, 3, 2, 1, return_indices=True)
add(
    "max_pool2d_with_indices_backward",
    POOLED,
    IMAGE,
    [3, 3],
    [2, 2],
    [1, 1],
    [1, 1],
    False,
    WINNERS,
)
add("embedding_dense_backward", MATRIX, COUNTS // 2, 4, 1, True)
ALL = [True] * 3
for transposed, tensors in (False, (POOLED, IMAGE)), (True, (IMAGE, POOLED)):
    options = [4], [2, 2], [1, 1], [1, 1], transposed, [0, int(transposed)], 2, ALL
    add("convolution_backward", *tensors, randn(4, 2, 3, 3), *options)
add("native_layer_norm_backward", X, Y, [6], randn(4, 1), rand(4, 1), ROW, ROW, ALL)
add("native_group_norm_backward", SIGNAL, -SIGNAL, randn(2, 2), rand(2, 2), SCALE, 2, 4, 9, 2, ALL)
add("detach_copy", X)
add("tanh_backward sigmoid_backward silu_backward hardsigmoid_backward hardswish_backward", X, Y)
for approximation in "none", "tanh":
    add("gelu_backward", X, Y, approximate=approximation)
add("threshold_backward", X, Y, 0.5)
add("hardtanh_backward", X, Y, -1, 1.5)
add("leaky_relu_backward", X, Y, 0.25, False)
add("slice_backward", X, [4, 20], 1, -17, 19, 3)
add("select_backward", X, [4, 3, 6], 1, -1)
for reduction, gradient in (0, randn(6)), (1, POINT), (2, POINT):
    add("mse_loss_backward", gradient, ROW, randn(6), reduction)
    add("nll_loss_backward", gradient, randn(6, 6), COUNTS, ROW, reduction, 1, POINT * 3)
add("nll_loss2d_backward", POINT, IMAGE, randint(0, 4, 2, 7, 8), None, 1, 2, POINT)
for training in False, True:
    statistics = SHIFT, VARIANCE, -SHIFT, VARIANCE * 2, training, 1e-5, ALL
    add("native_batch_norm_backward", randn(2, 4, 9), SIGNAL, SCALE, *statistics)
add("_native_batch_norm_legit_functional", SIGNAL, SCALE, SHIFT, -SHIFT, VARIANCE, True, 0.1, 1e-5)
HEADS = randn(2, 2, 5, 8), randn(2, 2, 5, 8), randn(2, 2, 5, 8)
ATTENDED = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*HEADS, 0.0, True)
add("_scaled_dot_product_flash_attention_for_cpu_backward", -HEADS[0], *HEADS, *ATTENDED, 0.0, True)
