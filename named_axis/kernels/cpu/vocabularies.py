"""A linear layer's cross-entropy in small chunks of the vocabulary."""

from named_axis.kernels.losses.chunks import by_shards, in_chunks
from named_axis.kernels.losses.vocabularies import Head, Losses, negative_log_likelihood
from named_axis.kernels.precision import working_dtype


@negative_log_likelihood.form("cpu", block=2**20)
def vocabulary_in_chunks(head: Head, *, parts: tuple[int, ...] | None, block: int) -> Losses:
    """No pass holds more than ``block`` logits, which is 4 MiB.

    Scratch memory above 32 MiB is mapped afresh on each call. Half precision is computed in
    float32, products included.
    """

    def widened(head: Head, *, parts: int) -> Losses:
        x = head.x.astype(working_dtype(head.x.dtype))
        return in_chunks(head._replace(x=x), parts=parts, block=block)

    return by_shards(widened, head, parts=parts)
