"""The common fields that a handler does not get as arguments."""

from tracedat._native import Context


def common_pc(context: Context) -> int:
    return context.preempt_count()


def common_flags(context: Context) -> int:
    return context.flags()


def common_lock_depth(context: Context) -> int:
    """Kernels stopped recording it with the big kernel lock."""
    return -1
