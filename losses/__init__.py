"""PyTorch's losses, by axis name. Each takes ``reduction=`` and ``mask=``, and returns a Tensor."""

from named_axis.core import namespaces as _namespaces

from ._metrics import Accuracy

# BEGIN GENERATED: `make generate` writes this from the op registry.
# isort: off
from ._binary import binary_cross_entropy
from ._binary import binary_cross_entropy_with_logits
from ._binary import sigmoid_focal_loss
from ._binary import soft_margin_loss
from ._binary import multilabel_soft_margin_loss
from ._classes import categorical_cross_entropy_with_logits
from ._classes import cross_entropy
from ._classes import nll_loss
from ._classes import kl_div_loss
from ._ctc import ctc_loss
from ._margins import margin_ranking_loss
from ._margins import hinge_embedding_loss
from ._margins import cosine_embedding_loss
from ._margins import triplet_margin_loss
from ._margins import triplet_margin_with_distance_loss
from ._margins import multi_margin_loss
from ._margins import multi_label_margin_loss
from ._metrics import categorical_accuracy
from ._metrics import masked_categorical_accuracy
from ._regression import squared_error
from ._regression import absolute_error
from ._regression import huber_loss
from ._regression import smooth_l1_loss
from ._regression import poisson_nll_loss
from ._regression import gaussian_nll_loss
from ._vocabularies import linear_cross_entropy_with_logits
from ._vocabularies import adaptive_log_softmax_with_loss
# isort: on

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
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "squared_error",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]
# END GENERATED

_namespaces.publish(__name__)
