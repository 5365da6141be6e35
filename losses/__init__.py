"""PyTorch's losses, by axis name. Each takes ``reduction=`` and ``mask=``, and returns a Tensor."""

from ._classes import categorical_cross_entropy_with_logits, cross_entropy

__all__ = ["categorical_cross_entropy_with_logits", "cross_entropy"]
