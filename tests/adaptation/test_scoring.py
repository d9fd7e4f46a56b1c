import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from uwsep.adaptation.scoring import compute_auc

SCORES = st.lists(st.sampled_from([0, 0.25, 0.5, 1.0]), min_size=1, max_size=20)


@given(SCORES, SCORES)
def test_auc_matches_scikit_learn_with_ties(positive_scores, negative_scores):
    labels = [1] * len(positive_scores) + [0] * len(negative_scores)
    expected = roc_auc_score(labels, positive_scores + negative_scores)
    actual = compute_auc(np.array(positive_scores), np.array(negative_scores))
    assert actual == pytest.approx(expected)


def test_auc_of_one_class_is_nan():
    assert np.isnan(compute_auc(np.ones(3), np.ones(0)))
