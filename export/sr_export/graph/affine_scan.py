"""The recurrence `state = transition @ state + update`, as a parallel prefix scan: a graph with no loop.

Each level joins the steps in pairs, so the work is three matmuls a step however many levels there are.
No tensor is ever empty, because CoreML rejects empty tensors. Counts are tensors of one integer.
"""

from sr_export.graph import Value


def scan_states(initial: Value, transitions: Value, updates: Value, steps: Value, span: Value, levels: int) -> Value:
    """The state before each step, as [steps, rows, columns]. `initial` is [1, rows, columns].

    A state must lie within `span` steps, and within 2 ** `levels` steps, of the start or of a zero transition.
    """
    # Once a step covers `span`, the state after it equals its update, whatever came before.
    if levels == 0:
        return _take(initial.op("Concat", updates, axis=0), steps)

    # A short input gets there early. This level then runs on a single pair, and `updates` pads the result.
    is_needed = (span - 1).op("Min", 1)
    pairs = ((steps + 1) / 2 * is_needed).op("Max", 1)
    padding = _take(updates, (steps - pairs * 2).op("Max", 1), start=(steps - 1).op("Min", 1))

    (even,) = steps.graph.add_node("Range", 0, (pairs * 2).op("Squeeze"), 2)
    odd = (even + 1).op("Min", steps - 1)  # A last step with no partner pairs with itself. No state follows it.
    even_transitions = transitions.op("Gather", even)
    even_updates = updates.op("Gather", even)
    odd_transitions = transitions.op("Gather", odd)
    before_even = scan_states(
        initial,
        transitions=odd_transitions @ even_transitions,
        updates=odd_transitions @ even_updates + updates.op("Gather", odd),
        steps=pairs,
        span=(span + 1) / 2,
        levels=levels - 1,
    )
    before_odd = even_transitions @ before_even + even_updates
    interleaved = before_even.op("Concat", before_odd, axis=1).reshape(-1, transitions.width, initial.width)
    return _take(interleaved.op("Concat", padding, axis=0), steps)


def _take(x: Value, count: Value, start: Value | None = None) -> Value:
    return x.op("Slice", start or [0], start + count if start else count, [0])
