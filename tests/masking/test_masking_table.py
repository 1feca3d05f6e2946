"""The table of masks on the device, run on CPU tensors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from constrain.masking import portable, table
from tests.support import masking_cases as cases

CPU = torch.device("cpu")
POOL = cases.random_mask(12, 40)


def check_step(masks, mask):
    logits, expected = torch.zeros(len(mask), 100), torch.zeros(len(mask), 100)
    masks.apply(portable.mask_rows, logits, mask, range(len(mask)))
    cases.reference(expected, mask)
    assert torch.equal(logits, expected)


def test_layouts():
    tables = {words: table.MaskTable(CPU, words, 2) for _, words in cases.WIDTHS_AND_WORDS}

    def apply(logits, mask, rows):
        rows = rows or range(len(logits))
        tables[mask.shape[1]].apply(portable.mask_rows, logits, np.asfortranarray(mask), rows)

    cases.check_layouts(apply, torch.float32)


def test_only_new_masks_are_uploaded_and_the_stalest_makes_room():
    masks = table.MaskTable(CPU, 40, capacity=3)
    for chosen, uploads in [([0, 1, 0], 2), ([2, 0], 3), ([3], 4), ([0, 2, 3], 4), ([1], 5)]:
        check_step(masks, POOL[chosen])
        assert masks.uploads == uploads


def test_a_batch_may_hold_more_masks_than_the_table():
    check_step(table.MaskTable(CPU, 40, capacity=5), POOL)


def test_masks_with_one_fingerprint_stay_apart():
    # Both sums of a lane are the same for 1, 0, 1 as for 0, 2, 0.
    mask = np.zeros((3, 48), np.int32)
    mask[:, ::16] = [[1, 0, 1], [0, 2, 0], [3, 3, 3]]
    masks = table.MaskTable(CPU, 48, capacity=2)
    for chosen, uploads in [([0, 1], 2), ([1, 0], 2), ([2], 3), ([0], 3), ([1], 4)]:
        check_step(masks, mask[chosen])
        assert masks.uploads == uploads


def test_a_refilled_buffer_is_a_new_mask():
    masks, buffer = table.MaskTable(CPU, 40, capacity=4), POOL[:2].copy()
    check_step(masks, buffer)
    buffer[:] = POOL[2:4]
    check_step(masks, buffer)


def test_a_failed_upload_leaves_no_stale_slot(monkeypatch):
    def fail(*_):
        raise MemoryError

    masks = table.MaskTable(CPU, 40, capacity=2)
    check_step(masks, POOL[:2])
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(table, "upload", fail)
        check_step(masks, POOL[2:4])
    check_step(masks, POOL[2:4])


def test_a_table_made_in_inference_mode_works_outside_it():
    with torch.inference_mode():
        masks = table.MaskTable(CPU, 40, capacity=2)
        check_step(masks, POOL[:2])
    check_step(masks, POOL[2:4])


def test_threads_share_a_table_that_keeps_evicting():
    masks = table.MaskTable(CPU, 40, capacity=4)
    batches = POOL[np.random.default_rng(0).integers(len(POOL), size=(400, 3))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda mask: check_step(masks, mask), batches))
    assert masks.uploads > len(POOL)
