import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import constrain
from constrain.core import _native
from constrain.core.masking import allocate_mask, apply_mask, devices
from constrain.vocabulary import byte_vocabulary
from tests.support import masking_cases as cases

PATHS = {
    "public": lambda logits, mask, rows: apply_mask(logits, mask, rows=rows),
    "tensor mask": lambda logits, mask, rows: apply_mask(logits, torch.tensor(mask), rows=rows),
    "without SIMD": lambda logits, mask, rows: _native.mask_logits(logits, mask, rows, simd=False),
    "torch": cases.through(devices.mask_with_torch),
    "mask on the device": lambda logits, mask, rows: devices.mask_on_device(
        logits, torch.tensor(mask.T).T, rows
    ),
}


@pytest.mark.parametrize("dtype", cases.DTYPES, ids=str)
@pytest.mark.parametrize("path", PATHS)
def test_layouts(path, dtype):
    cases.check_layouts(PATHS[path], dtype)


@pytest.mark.parametrize("path", PATHS)
def test_distant_offsets(path):
    cases.check_distant_offsets(PATHS[path])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_arrays_with_negative_strides(dtype):
    logits, expected = np.ones((3, 70), dtype)[::-1, ::-1], np.ones((3, 70), dtype)
    mask = cases.random_mask(3, 6)[::-1, ::-2]
    apply_mask(logits, mask, rows=np.array([0, 2]))
    cases.reference(expected, mask, [0, 2])
    assert np.array_equal(logits, expected)


@pytest.mark.parametrize("mask", [np.array([5], np.int32), np.array([[5], [0]], np.int32)])
def test_one_dimension(mask):
    logits = torch.zeros(4)
    apply_mask(logits, mask)
    assert logits.isfinite().tolist() == [True, False, True, False]


def test_no_rows_and_no_words():
    logits = torch.zeros(2, 4)
    apply_mask(logits, np.zeros((2, 1), np.int32), rows=[])
    assert logits.isfinite().all()
    apply_mask(logits, np.zeros((2, 0), np.int32))
    assert logits.isneginf().all()


def test_gradients_flow_through_allowed_logits_only():
    weights = torch.zeros(1, 3, requires_grad=True)
    logits = weights + 0
    apply_mask(logits, np.array([[6]], np.int32))
    logits.exp().sum().backward()
    assert weights.grad.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(("size", "words"), [(3, [7]), (32, [-1]), (63, [-1, 2**31 - 1])])
def test_a_new_mask_allows_every_token_and_no_padding(size, words):
    mask = allocate_mask(2, SimpleNamespace(size=size))
    assert mask.dtype == np.int32
    assert mask.tolist() == [words, words]


LOGITS, MASK = np.zeros((2, 8), np.float32), np.zeros((2, 1), np.int32)


@pytest.mark.parametrize(
    ("logits", "mask", "rows", "error"),
    [
        ([0.0], MASK, None, TypeError),
        (LOGITS.astype(np.int32), MASK, None, TypeError),
        (LOGITS.astype(LOGITS.dtype.newbyteorder()), MASK, None, TypeError),
        (torch.zeros(2, 8, dtype=torch.int16), MASK, None, TypeError),
        (LOGITS, MASK.astype(np.int64), None, TypeError),
        (LOGITS, torch.zeros(2, 1), None, TypeError),
        (LOGITS[None], MASK, None, ValueError),
        (LOGITS, MASK[:1], None, ValueError),
        (np.frombuffer(bytes(32), np.float32), MASK, None, ValueError),
        (torch.zeros(8).expand(2, 8), MASK, None, ValueError),
        (LOGITS, MASK, [0, 2], IndexError),
        (LOGITS, MASK, [-1], IndexError),
        (LOGITS, MASK[:1], [1], IndexError),
        (LOGITS, MASK, [0.0], TypeError),
        (LOGITS, MASK, np.array([True, False]), TypeError),
    ],
)
def test_misuse_raises_and_changes_nothing(logits, mask, rows, error):
    with pytest.raises(error):
        apply_mask(logits, mask, rows=rows)
    assert not np.asarray(logits).any()


@pytest.mark.parametrize(("mask", "rows"), [(MASK[:1], None), (MASK, [2]), (MASK, [-1])])
def test_the_core_checks_rows_too(mask, rows):
    with pytest.raises(IndexError):
        _native.mask_logits(LOGITS, mask, rows)


@pytest.mark.parametrize("width", [200, 257, 300])
@pytest.mark.parametrize("kind", ["array", "tensor", "with gradients"])
def test_mask_logits_is_filling_and_applying(kind, width):
    grammar = constrain.compile_regex("[a-c]+é", byte_vocabulary())
    matchers = [grammar.matcher(), None, grammar.matcher()]
    matchers[2].accept(ord("a"))
    logits = torch.zeros(3, width, requires_grad=kind == "with gradients") + 1
    logits = logits.numpy() if kind == "array" else logits

    constrain.mask_logits(logits, iter(matchers))

    kept = [[token for token, logit in enumerate(row) if logit == 1] for row in logits.tolist()]
    assert kept == [[*b"abc"], [*range(width)], [*b"abc\xc3"]]


@pytest.mark.parametrize(
    ("logits", "matchers", "error"),
    [(LOGITS, [None], ValueError), (LOGITS, [None, 7], TypeError), ([0.0], [None], TypeError)],
)
def test_mask_logits_checks_its_arguments(logits, matchers, error):
    with pytest.raises(error):
        constrain.mask_logits(logits, matchers)


def test_arrays_need_neither_torch_nor_triton():
    script = (
        "import sys, numpy; from constrain.core.masking import apply_mask;"
        "apply_mask(numpy.zeros(4), numpy.zeros(1, 'int32'));"
        "print({'torch', 'triton'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
