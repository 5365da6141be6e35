"""PyTorch's losses, by axis name. Each takes ``reduction=`` and ``mask=``, and returns a Tensor."""

from ._binary import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    multilabel_soft_margin_loss,
    soft_margin_loss,
)
from ._classes import categorical_cross_entropy_with_logits, cross_entropy, kl_div_loss, nll_loss
from ._ctc import ctc_loss
from ._margins import (
    cosine_embedding_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multi_label_margin_loss,
    multi_margin_loss,
    triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from ._metrics import Accuracy, categorical_accuracy, masked_categorical_accuracy
from ._regression import (
    absolute_error,
    gaussian_nll_loss,
    huber_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    squared_error,
)
from ._vocabularies import adaptive_log_softmax_with_loss, linear_cross_entropy_with_logits

__all__ = [
    "Accuracy",
    "absolute_error",
    "adaptive_log_softmax_with_loss",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "categorical_accuracy",
    "categorical_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "ctc_loss",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div_loss",
    "linear_cross_entropy_with_logits",
    "margin_ranking_loss",
    "masked_categorical_accuracy",
    "multi_label_margin_loss",
    "multi_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "squared_error",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]
