"""``record``, symbols, ``Network`` and its format. Private."""

from named_axis.recording.tracing import record

__all__ = ["record"]  # Released pickles look for it here.
