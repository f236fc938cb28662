import numpy as np

from treesmith.datasets.splits import split_validation


def test_every_stratum_keeps_a_training_row():
    strata = np.repeat([0, 1, 2], [50, 2, 1])
    train, validation = split_validation(len(strata), 0.2, 0, strata=strata)
    assert np.bincount(strata[train]).tolist() == [40, 1, 1]
    assert sorted([*train, *validation]) == list(range(len(strata)))


def test_groups_are_not_divided():
    groups = np.arange(60) % 10
    train, validation = split_validation(len(groups), 0.2, 0, groups=groups)
    assert len(validation) == 12 and not np.isin(groups[validation], groups[train]).any()
