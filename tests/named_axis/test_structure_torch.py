import torch
import torch.nn.functional as F

import named_axis as na
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests, tied

X, LONG = normal("a b c"), normal("a b c=6")
REPEATS = given([2, 0, 2], "n")


def written(index, how):
    def theirs(x, value):
        x = x.clone()
        x[index] = how(x[index].clone(), value)
        return x

    return theirs


CASES = [
    Case("rename", lambda x: x.rename({"a": "b", "b": "a"}), lambda x: x, [X], "b a c"),
    Case("permute", lambda x: x.permute("c", "a", "b"), lambda x: x, [X]),
    Case("transpose", lambda x: x.transpose("a", "c").transpose(), lambda x: x, [X]),
    Case("with_layout", lambda x: x.with_layout(("c", "a", "b")), lambda x: x, [X]),
    Case("clone", lambda x: x.clone(), torch.clone, [X]),
    Case("detach", lambda x: x * x.detach(), lambda x: x * x.detach(), [X]),
    Case(
        "split",
        lambda x: x.split("c", {"c": -1, "d": 3}),
        lambda x: x.unflatten(2, (2, 3)),
        [LONG],
        "a b c d",
    ),
    Case(
        "merge",
        lambda x: x.merge(("c", "a"), "a"),
        lambda x: x.permute(1, 2, 0).flatten(1),
        [X],
        "b a",
    ),
    Case(
        "reshape",
        lambda x: x.reshape({"p": -1, "q": 3}),
        lambda x: x.reshape(9, 3),
        [X],
        "p q",
        shuffle=False,
    ),
    Case("squeeze", lambda x: x.squeeze("b"), lambda x: x[:, 0], [normal("a b=1 c")], "a c"),
    Case("unsqueeze", lambda x: x.unsqueeze("n", -1), lambda x: x[None], [X], "n a b c"),
    *in_every_float(
        Case("expand", lambda x: x.expand({"n": 3}), lambda x: x.expand(3, 3, 3, 3), [X], "n a b c")
    ),
    Case(
        "broadcast_to stretching",
        lambda x: x.broadcast_to({"a": 3, "b": 3, "c": 3}, stretch=True),
        lambda x: x.expand(3, 3, 3),
        [normal("b=1 c")],
        "a b c",
    ),
    Case("broadcast_like", na.broadcast_like, torch.Tensor.expand_as, [normal("b c"), X], "a b c"),
    Case(
        "broadcast_tensors",
        na.broadcast_tensors,
        lambda x, y: torch.broadcast_tensors(x[..., None], y),
        [normal("a b"), normal("b c")],
        "a b c|a b c",
    ),
    Case("narrow", lambda x: x.narrow("c", -4, 3), lambda x: x.narrow(2, -4, 3), [LONG]),
    Case("select", lambda x: x.select("b", -1), lambda x: x.select(1, -1), [X], "a c"),
    Case("pad_zeros", lambda x: x.pad_zeros("c", 1, 2), lambda x: F.pad(x, (1, 2)), [X]),
    Case(
        "pad value", lambda x: x.pad("c", -1, 2, value=7), lambda x: F.pad(x, (-1, 2), value=7), [X]
    ),
    *(
        Case(
            f"pad {mode} {widths}",
            lambda x, mode=mode, widths=widths: x.pad("c", *widths, mode=mode),
            lambda x, mode=mode, widths=widths: F.pad(x, widths, mode),
            [LONG],
        )
        for mode in ("reflect", "replicate", "circular")
        for widths in ((2, 5), (-1, 3))
    ),
    Case("roll", lambda x: x.roll("c", -8), lambda x: x.roll(-8, 2), [LONG]),
    Case("flip", lambda x: x.flip(("a", "c")), lambda x: x.flip(0, 2), [X]),
    Case(
        "stack",
        lambda *xs: na.stack(xs, "n", 1),
        lambda *xs: torch.stack(xs),
        [X, normal("a b c", 1)],
        "n a b c",
    ),
    Case("concat", lambda *xs: na.concat(xs, "c"), lambda *xs: torch.cat(xs, 2), [X, LONG]),
    Case("unstack", lambda x: x.unstack("b"), lambda x: x.unbind(1), [X], "a c|a c|a c"),
    *in_every_float(
        Case(
            "gather a list",
            lambda x: x.gather("b", [2, 2, 0], "n"),
            lambda x: x[:, [2, 2, 0]],
            [X],
            "a n c",
        )
    ),
    Case(
        "gather an embedding",
        lambda x, i: x.gather("b", i),
        lambda x, i: x[:, i],
        [X, integers("m n", 0, 3)],
        "a m n c",
    ),
    Case(
        "gather batched",
        lambda x, i: x.gather("b", i),
        lambda x, i: x.gather(1, i),
        [X, integers("a b=4 c", 0, 3)],
    ),
    Case(
        "index with slices",
        lambda x: x[{"a": -1, "c": slice(1, None, 2)}],
        lambda x: x[-1, :, 1::2],
        [LONG],
        "b c",
    ),
    Case(
        "index backwards",
        lambda x: x[{"c": slice(4, 0, -3), "a": slice(2, 2)}],
        lambda x: x[2:2, :, [4, 1]],
        [LONG],
    ),
    Case(
        "index pointwise",
        lambda x, i, j: x[{"a": i, "c": j, "b": slice(1, 3)}],
        lambda x, i, j: x[i, 1:3, j],
        [X, integers("m n", 0, 3), integers("n", 0, 3)],
        "m n b",
    ),
    Case(
        "set a slice",
        lambda x, v: x.at[{"a": 1, "c": slice(0, 6, 2)}].set(v),
        written((1, slice(None), slice(0, 6, 2)), lambda old, new: new),
        [LONG, normal("c")],
    ),
    Case(
        "set by a tensor",
        lambda x, v: x.at[{"a": slice(1, 3), "c": [4, 1]}].set(v),
        written((slice(1, 3), slice(None), [4, 1]), lambda old, new: new),
        [LONG, normal("b c=2")],
    ),
    Case(
        "multiply a row",
        lambda x, v: x.at[{"b": 0}].multiply(v),
        written((slice(None), 0), torch.mul),
        [X, normal("a c")],
    ),
    *(
        Case(
            f"{how} at repeats",
            lambda x, i, v, how=how: getattr(x.at[{"b": i}], how)(v),
            lambda x, i, v, mode=mode: x.scatter_reduce(1, i[:, None].expand(3, 3, 3), v, mode),
            [data("a b c"), REPEATS, data("a n c", 1)],
        )
        for how, mode, data in [
            ("add", "sum", normal),
            ("multiply", "prod", tied),
            ("min", "amin", normal),
            ("max", "amax", normal),
        ]
    ),
    *in_every_float(
        Case(
            "scatter_add",
            lambda x: x.scatter_add("b", [3, 0, 3], "n", 4),
            lambda x: x.new_zeros(3, 4, 3).index_add(1, torch.tensor([3, 0, 3]), x),
            [X],
            "a n c",
        )
    ),
    Case(
        "scatter_add batched",
        lambda x, i: x.scatter_add("b", i, "b", 3),
        lambda x, i: torch.zeros(3, 3, 3).scatter_add(1, i.expand(3, 3, 3), x),
        [X, integers("b c", 0, 3)],
    ),
    Case(
        "bincount",
        lambda i: na.bincount(i, "n", 6),
        lambda i: i.ravel().bincount(minlength=6),
        [integers("a b", 0, 5)],
        "n",
    ),
]

TestParity = parity_tests(CASES)
