import random

import numpy as np
import pytest
import torch

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat
from aet_ext.inputs.splits import split_examples
from python_tests.support import examples


def labelled(tmp_path, labels):
    images = np.random.default_rng(0).integers(256, size=(len(labels), 1, 5, 5), dtype=np.uint8)
    np.savez(tmp_path / "set.npz", images=images, labels=np.array(labels))
    return examples(tmp_path / "set.npz", ImageFormat(5, 5, 1))


def split(images, seed=0, per_class=None, held_out=0.2, monitor=0.1, stable=False):
    return split_examples(
        images, seed, per_class=per_class, held_out=held_out, monitor=monitor, stable_split=stable
    )


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_the_parts_are_disjoint_lose_no_label_and_leave_every_class_one_to_train_on(seed, stable, tmp_path):
    chance = random.Random(seed)
    labels = [
        label for label in range(-1, chance.randint(2, 6)) for _ in range(chance.choice([1, 2, 3, 7, 40]))
    ]
    chance.shuffle(labels)
    images = labelled(tmp_path, labels)
    parts = split(images, seed, stable=stable)
    rows = torch.cat([parts.labeled, parts.monitor, parts.held_out]).tolist()
    assert sorted(rows) == [row for row, label in enumerate(labels) if label >= 0]
    assert set(images.labels[parts.labeled].tolist()) == set(range(len(images.classes)))
    assert sorted(torch.cat([parts.seen, parts.held_out]).tolist()) == list(range(len(labels)))


def test_few_labels_are_balanced_nested_and_seeded_and_the_held_out_fifth_never_moves(tmp_path):
    images = labelled(tmp_path, [0] * 50 + [1] * 100)
    few, more, other = split(images, per_class=5), split(images, per_class=9), split(images, 1, per_class=5)
    assert images.labels[few.labeled].bincount().tolist() == [5, 5]
    assert set(few.labeled.tolist()) < set(more.labeled.tolist())
    assert not torch.equal(few.labeled, other.labeled)
    assert not torch.isin(few.monitor, few.labeled).any()
    assert torch.equal(few.held_out, other.held_out)
    assert images.labels[few.held_out].bincount().tolist() == [10, 20]


def test_with_none_held_out_and_no_monitor_every_label_is_trained_on(tmp_path):
    assert len(split(labelled(tmp_path, [0, 1] * 20), held_out=0, monitor=0).labeled) == 40


def test_too_few_labels_name_the_class(tmp_path):
    with pytest.raises(InputError, match="class '1' has only 4"):
        split(labelled(tmp_path, [0] * 50 + [1] * 5), per_class=5)
