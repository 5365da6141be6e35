"""Writing a checkpoint back under its own keys, and weights that it has in parts."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import named_axis as na
from named_axis import nn
from tests.helpers import close
from tests.nn.test_state_dict import peak_bytes

QKV = {"weight": ("q", "k", "v")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def random(**shapes):
    rng = np.random.default_rng(0)
    return {key: rng.normal(size=shape).astype(np.float32) for key, shape in shapes.items()}


def with_keys(*keys):
    """A model that has a vector at each key."""
    model = nnx.Dict()
    for number, key in enumerate(keys):
        *parents, name = key.split(".")
        module = model
        for parent in parents:
            module = module.setdefault(parent, nnx.Dict())
        module[name] = nnx.Param(np.full(2, number, np.float32))
    return model


def linear(inputs=2, **outputs):
    return nnx.eval_shape(lambda: nn.Linear({"in": inputs}, outputs, bias=False, rngs=nnx.Rngs(0)))


def assert_holds(path, expected):
    written = load_file(path)
    assert written.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_array_equal(written[key], value, strict=True)


@pytest.mark.parametrize(
    ("rename", "keys"),
    [
        (None, {"a.w": "a.w"}),
        ({"net.": "", "ln": "n"}, {"net.h.0.ln.w": "h.0.n.w", "net.h.1.ln.w": "h.1.n.w"}),
        ({"net.": "", "net.wte": "table"}, {"net.wte.w": "table.w", "net.a.w": "a.w"}),
        ({"": "body."}, {"a.w": "body.a.w"}),
        ({"a": "b", "b": "a"}, {"a.w": "b.w", "b.w": "a.w"}),
        ({"fc.": "fc_"}, {"fc.w": "fc_w"}),
        ({"x": "a", "y.z": "a.b"}, {"x.w": "a.w", "y.z.w": "a.b.w", "ab.w": "ab.w"}),
        ({"h.*.ln": "b.*.n"}, {"h.0.ln.w": "b.0.n.w", "h.11.ln.w": "b.11.n.w", "h.w": "h.w"}),
        ({"net.*": "*"}, {"net.a.w": "a.w", "net.a.net.w": "a.net.w"}),
        ({"*.g": "*.w", "x": "a"}, {"x.0.n.g": "a.0.n.w", "x.1.n.g": "a.1.n.w"}),
    ],
)
def test_a_rename_is_undone(path, rename, keys):
    model, source = with_keys(*keys.values()), random(**dict.fromkeys(keys, 2))
    nn.load_torch_state_dict(model, source, rename=rename)
    nn.save_torch_state_dict(path, nnx.clone(model), rename=rename)
    assert_holds(path, source)


@pytest.mark.parametrize(
    ("rename", "keys", "cause"),
    [
        (str.lower, {"A.w": "a.w"}, "is a function"),
        ({"x": "n", "y": "n"}, {"a.x.w": "a.n.w", "b.y.w": "b.n.w"}, "was 'x' or 'y'"),
        ({"net.": "", "mlp.": ""}, {"net.a.mlp.w": "a.w"}, "where in a key"),
        ({".inner": ""}, {"a.inner.w": "a.w"}, "where in a key"),
        ({"net.n": "n"}, {"net.n.w": "n.w", "a.n.w": "a.n.w"}, "the model has it in"),
        ({"net.": ""}, {"net.a.w": "a.w", "head.w": "head.w"}, "had the prefix 'net.'"),
        ({"gamma": "w"}, {"norm.gamma": "norm.w", "fc.w": "fc.w"}, "the model has it in"),
        ({"gamma": "w"}, {"0.gamma": "0.w", "1.w": "1.w"}, "the model has it in"),
        ({"*.gamma": "*.w"}, {"0.gamma": "0.w", "1.w": "1.w"}, "the model has it in"),
        ({"net.*": "*"}, {"net.a.w": "a.w", "head.w": "head.w"}, "the model has it in"),
        ({"*_proj": "*"}, {"a.q_proj.w": "a.q.w"}, "stood for"),
        ({"a.*.b": "c"}, {"a.x.y.b.w": "c.w"}, "stood for"),
    ],
)
def test_a_rename_that_is_in_doubt_needs_the_checkpoint(path, rename, keys, cause):
    model, source = with_keys(*keys.values()), random(**dict.fromkeys(keys, 2))
    nn.load_torch_state_dict(model, source, rename=rename)
    nn.save_torch_state_dict(path, model, rename=rename)
    assert_holds(path, source)
    model = nnx.clone(model)  # This one was not loaded.
    with pytest.raises(ValueError, match=f"{cause}.*Pass like="):
        nn.save_torch_state_dict(path, model, rename=rename)
    save_file({key: 0 * value for key, value in source.items()}, path)
    nn.save_torch_state_dict(path, model, rename=rename, like=path)
    assert_holds(path, source)


def assert_loads(keys, **options):
    """Each key of a checkpoint fills the model's key that ``keys`` gives it."""
    model, source = with_keys(*keys.values()), random(**dict.fromkeys(keys, 2))
    nn.load_torch_state_dict(model, source, **options)
    loaded = nn.torch_state_dict(model)
    for old, key in keys.items():
        np.testing.assert_array_equal(loaded[key], source[old])


@pytest.mark.parametrize(
    ("rename", "keys"),
    [
        ({"*.gamma": "*.w", "enc.layer": "h"}, {"enc.layer.0.ln.gamma": "h.0.ln.w"}),
        ({"attn.*_proj": "*"}, {"0.attn.q_proj.w": "0.q.w", "0.attn.k_proj.w": "0.k.w"}),
        ({"s.*.b.*.c": "t.*_*.d"}, {"s.1.b.2.c.w": "t.1_2.d.w"}),
        ({"h.*.ln": "h.*.n"}, {"h.0.ln.w": "h.0.n.w", "h.0.ln2.w": "h.0.ln2.w"}),
        ({"*": "body.*"}, {"a.w": "body.a.w"}),
    ],
)
def test_a_star_carries_its_text_over(rename, keys):
    assert_loads(keys, rename=rename)


def test_a_rule_that_matches_nothing():
    model = with_keys("a.w", "b.w")
    load = partial(nn.load_torch_state_dict, model, random(**{"a.w": 2, "x.w": 2}), strict=False)
    with pytest.raises(ValueError, match=r"rename: 'y.\*' matches no key"):
        load(rename={"x": "b", "y.*": "b.*"})
    with pytest.raises(ValueError, match="rename: 'y' matches no key"):
        load(rename={"y": "b"})
    with pytest.raises(ValueError, match=r"as many \* as"):
        load(rename={"x": "*"})
    assert model["a"]["w"][0] == 0
    assert load(rename={"x": "b", "y": "b"}) == ([], [])  # For another version of the checkpoint.


@pytest.mark.parametrize(
    ("rename", "keys"),
    [
        (None, {"_orig_mod.module.a.w": "a.w", "_orig_mod.module.b._orig_mod.w": "b.w"}),
        (None, {"a.module.w": "a.w", "b.module.w": "b.module.w", "c.module": "c.module"}),
        (None, {"module.w": "module.w", "w": "w"}),
        (None, {"module.w": "module.w"}),
        (None, {"module.module.w": "module.w", "module.w": "w"}),
        (None, {"module.a.module.module.w": "a.module.w"}),
        ({"h.0": "h.1", "h.1": "h.0"}, {"h._orig_mod.0.w": "h.1.w", "h._orig_mod.1.w": "h.0.w"}),
        ({"x": "a"}, {"module.x.module.w": "a.module.w"}),
        ({"module.x": "a"}, {"module.x.w": "a.w", "module.b.w": "b.w"}),
        ({"module": "inner"}, {"_orig_mod.module.w": "inner.w"}),
        ({"": "body."}, {"module.w": "body.w"}),
        (lambda key: key[len("module.") :], {"module._orig_mod.a.w": "a.w"}),
    ],
)
def test_wrappers_are_dropped_unless_the_model_has_them(rename, keys):
    assert_loads(keys, rename=rename)


def test_a_key_of_the_models_own_module_fills_no_other():
    source = random(**{"module.w": 2, "module.b": 2})
    skipped = nn.load_torch_state_dict(with_keys("module.w", "b"), source, strict=False)
    assert skipped == (["b"], ["module.b"])


def test_like_gives_a_prefix_that_only_some_keys_have_and_flat_shapes(path):
    model = with_keys("a.w")
    model["head"] = nn.Param(na.zeros({"head": 2, "dim": 3}))
    source = random(**{"net.a.w": 2, "head": 6})
    nn.load_torch_state_dict(model, source, rename={"net.": ""})
    nn.save_torch_state_dict(path, model, rename={"net.": ""}, like=source | random(pooler=1))
    assert_holds(path, source)


@pytest.mark.parametrize("like", [None, random(**{"x.w": 2, "b.w": 2})])
@pytest.mark.parametrize("ignore", ["x.*", "a.*"])
def test_a_key_is_ignored_by_either_name(path, ignore, like):
    model = with_keys("a.w", "b.w")
    nn.save_torch_state_dict(path, model, rename={"x": "a"}, ignore=ignore, like=like)
    assert_holds(path, {"b.w": np.ones(2, np.float32)})


def test_a_tied_weight_is_written_once_under_the_key_of_the_embedding(path):
    def make(seed):
        rngs = nnx.Rngs(seed)
        head = nn.Linear({"embed": 2}, {"vocab": 3}, bias=False, rngs=rngs)
        table = nn.Embedding({"vocab": 3}, {"embed": 2}, rngs=rngs)
        head.weight = table.weight
        return nnx.Dict(head=head, table=table)

    model = make(0)
    table = model["table"].weight.tensor.to_numpy("vocab", "embed")
    nn.save_torch_state_dict(path, model)
    assert_holds(path, {"table.weight": table})
    with safe_open(path, "np") as file:
        assert file.metadata() == {"format": "pt", "head.weight": "table.weight"}
    both = {"table.weight": table, "head.weight": table}
    for like in (both, {"head.weight": table}):
        nn.save_torch_state_dict(path, model, like=like)
        assert_holds(path, like)
    nn.save_torch_state_dict(path, model, transpose="head.weight")
    assert_holds(path, both | {"head.weight": table.T})


def test_a_checkpoint_that_loads_serves_as_like(path):
    def written_back(model, source, expected, **options):
        nn.load_torch_state_dict(model, source, **options)
        nn.save_torch_state_dict(path, model, like=source, **options)
        assert_holds(path, expected)

    source = random(**{"0.weight": 1, "1.weight": 1})
    written_back(nnx.vmap(lambda _: nn.PReLU())(jnp.arange(2)), source, source)

    source = random(**{"a": 2, "old.a": 2, "mask": (2, 2)})
    options = dict(rename={"old.": ""}, ignore=["old.*", "mask"], transpose="mask")
    written_back(with_keys("a"), source, {"a": source["a"]}, **options)

    save_file({"a": source["a"]}, path, metadata={"b": "a"})
    written_back(with_keys("a", "b"), path, dict.fromkeys("ab", source["a"]))

    layer, state = adapted()
    written_back(layer, state, state)


def test_dtypes_are_kept_and_a_counter_is_a_scalar_of_64_bits(path):
    nn.save_torch_state_dict(path, nn.BatchNorm({"c": 3}, param_dtype=jnp.bfloat16))
    written = load_file(path)
    np.testing.assert_array_equal(written["weight"], np.ones(3, jnp.bfloat16), strict=True)
    np.testing.assert_array_equal(written["num_batches_tracked"], np.int64(0), strict=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (dict(transpose="*.wieght"), "'\\*.wieght' matches no key"),
        (dict(rename={"a": "b"}), "no key that rename turns into 'a.w'"),
        (dict(rename={"x.*": "y.*"}), r"'y.\*' matches no key"),
        (dict(rename={"x": "y"}), "'y' matches no key"),
        (dict(rename={"": "body."}), "no key that rename turns into 'a.w'"),
        (dict(like={"b.w": [0, 0]}), "a.w: in the model, but no key of like"),
        (dict(like={"a.w": [0, 0, 0]}), r"would have the shape \(3,\), and the model needs \(2,\)"),
        (dict(like={"a.w": [0, 0], "A.w": [0, 0]}, rename=str.lower), "both a.w and A.w"),
        (dict(fuse={"w": ("q", "k", "v")}), "where to cut a.w.*into 3 parts"),
        (dict(fuse={"w": ("q", "k")}, ignore="*.k"), r"\['a.k'\] are ignored"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, options, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"(?s)^save_torch_state_dict .*{cause}"):
        nn.save_torch_state_dict(path, with_keys("a.w"), **options)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_bad_arguments(path):
    model = with_keys("w")
    with pytest.raises(TypeError, match="path as its first argument"):
        nn.save_torch_state_dict(model, path)
    with pytest.raises(IsADirectoryError, match="Name a file inside it"):
        nn.save_torch_state_dict(path.parent, model)
    with pytest.raises(ValueError, match="writes no pickle"):
        nn.save_torch_state_dict(path.with_suffix(".pt"), model)
    with pytest.raises(ValueError, match="no values at weight"):
        nn.save_torch_state_dict(path, linear(out=2))
    with pytest.raises(FileNotFoundError, match=r"^save_torch_state_dict cannot read"):
        nn.save_torch_state_dict(path, model, like=path)


# Fusing.


@pytest.mark.parametrize("transpose", ["*.attn.*.weight", "*.in_proj_weight"])
def test_parts_are_renamed_transposed_and_stacked_both_ways(path, transpose):
    def make(rngs):
        return nn.MultiheadAttention({"embed": 4}, 2, axis="time", rngs=rngs)

    model = nnx.eval_shape(lambda: nn.Stack(make, {"layer": 2}, rngs=nnx.Rngs(0)))
    shapes = {"weight": (4, 4), "bias": (4,)}
    roles = [*(f"attn.{role}" for role in "qkv"), "out_proj"]
    source = random(
        **{f"{i}.{role}.{kind}": shapes[kind] for i in "01" for role in roles for kind in shapes}
    )
    options = dict(
        rename={f"attn.{role}": role for role in "qkv"},
        fuse={f"in_proj_{kind}": [f"{role}.{kind}" for role in "qkv"] for kind in shapes},
        transpose=transpose,
    )
    nn.load_torch_state_dict(model, source, **options)
    for index, role in enumerate("qkv"):
        weight = model.stacked.in_proj_weight.tensor[{"layer": 1, "qkv": index}]
        close(weight, source[f"1.attn.{role}.weight"].T.reshape(2, 2, 4), "head head_dim embed")
        bias = model.stacked.in_proj_bias.tensor[{"layer": 0, "qkv": index}]
        close(bias, source[f"0.attn.{role}.bias"].reshape(2, 2), "head head_dim")
    nn.save_torch_state_dict(path, model, **options)
    assert_holds(path, source)


def test_parts_may_differ_in_size(path):
    model, source = linear(head=4, dim=3), random(q=(6, 2), k=(3, 2), v=(3, 2))
    nn.load_torch_state_dict(model, source, fuse=QKV)
    close(model.weight.tensor, np.concatenate([*source.values()]).reshape(4, 3, 2), "head dim in")
    nn.save_torch_state_dict(path, model, fuse=QKV)
    assert_holds(path, source)
    model = nnx.clone(model)
    with pytest.raises(ValueError, match="where to cut weight.*Pass like="):
        nn.save_torch_state_dict(path, model, fuse=QKV)
    for like in (source, {"weight": np.concatenate([*source.values()])}):
        nn.save_torch_state_dict(path, model, fuse=QKV, like=like)
        assert_holds(path, like)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (dict(q=(4, 2), v=(4, 2)), "weight: fuse needs all its parts, and the source lacks k"),
        (dict(q=(4, 2), weight=(12, 2)), "both it and its part q"),
        (dict(q=(4, 2), k=(4, 3), v=(4, 2)), r"\(4, 2\), \(4, 3\), \(4, 2\), which cannot be"),
        (dict.fromkeys("qkv", (2, 4)), r"needs \(12, 2\).*Should transpose="),
        (dict.fromkeys("qkv", (4, 2)), "Put the axis of the parts first"),
    ],
)
def test_parts_that_do_not_fit(shapes, cause, strict):
    with pytest.raises(ValueError, match=cause):
        nn.load_torch_state_dict(linear(head=4, qkv=3), random(**shapes), fuse=QKV, strict=strict)


def test_a_fused_weight_is_missing_under_the_keys_of_its_parts():
    load = partial(nn.load_torch_state_dict, with_keys("a.w", "b"), fuse={"w": ("q", "k")})
    assert load(random(b=2), strict=False).missing_keys == ["a.q", "a.k"]
    assert load(random(**{"b": 2, "a.q": 1, "a.k": 1}), ignore="a.w") == ([], [])
    with pytest.raises(ValueError, match=r"Pass rename=\{'net.': ''\}"):
        load(random(**{"b": 2, "net.a.q": 1, "net.a.k": 1}))


@pytest.mark.parametrize(
    ("fuse", "error", "cause"),
    [
        ({"w": "qk"}, TypeError, "parts of each key in order"),
        ({"w": {"q", "k"}}, TypeError, "parts of each key in order"),
        (["w"], TypeError, "parts of each key in order"),
        ({"ias": ("q", "k")}, ValueError, "no key of the model ends with it"),
        ({"w": ("q", "bias")}, ValueError, "'bias' into 'w': it has another place"),
        ({"w": ("q", "q")}, ValueError, "'q' into 'w': it has another place"),
    ],
)
def test_a_bad_fuse(fuse, error, cause):
    with pytest.raises(error, match=cause):
        nn.load_torch_state_dict(with_keys("w", "bias"), {}, fuse=fuse)


def test_parts_are_read_one_at_a_time_and_written_without_a_copy(path):
    part = np.ones((512, 1024), np.float32)
    save_file(dict.fromkeys("qkv", part), path)
    model = linear(1024, qkv=3, out=512)
    assert peak_bytes(lambda: nn.load_torch_state_dict(model, path, fuse=QKV)) < 4.5 * part.nbytes
    assert peak_bytes(lambda: nn.save_torch_state_dict(path, model, fuse=QKV)) < part.nbytes / 2


# Adapters.


def adapted():
    rngs = nnx.Rngs(0)
    layer = nn.LoRA(nn.Linear({"in": 2}, {"out": 3}, bias=False, rngs=rngs), 1, rngs=rngs)
    state = random(**{"base.weight": (3, 2), "lora_a": (1, 2), "lora_b": (3, 1)})
    nn.load_torch_state_dict(layer, state)
    return layer, state


@pytest.mark.parametrize("options", [{}, dict(ignore="*.lora_*"), dict(like={"q.weight": 0})])
def test_an_adapter_has_to_be_merged(path, options):
    layer, state = adapted()
    with pytest.raises(ValueError, match=r"adapter q.lora_a.*\.merged\(\)"):
        nn.save_torch_state_dict(path, nnx.Dict(q=layer), **options)
    nn.save_torch_state_dict(path, nnx.Dict(q=layer.merged()))
    expected = state["base.weight"] + state["lora_b"] @ state["lora_a"]
    np.testing.assert_allclose(load_file(path)["q.weight"], expected, atol=1e-6)


def test_an_adapter_is_written_under_the_keys_of_another_library(path):
    layer, state = adapted()
    rename = {"lora_A.weight": "lora_a", "lora_B.weight": "lora_b"}
    nn.save_torch_state_dict(path, layer, rename=rename, ignore="base.*")
    assert_holds(path, {old: state[new] for old, new in rename.items()})
