"""``record``, and the networks that it makes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import ROOT, close, python, rand, t

PARAMS, X = {"w": rand(0, embed=3, hidden=3), "b": rand(1, hidden=3)}, rand(2, batch=3, embed=3)


def model(params, x):
    hidden = (x @ params["w"] + params["b"]).tanh().symbol("hidden")
    return hidden.sum("hidden"), {"flat": hidden.merge(("batch", "hidden"), "all")}


def by_hand(x, params=PARAMS):
    return np.tanh(x.to_numpy("batch", "embed") @ params["w"].to_numpy() + params["b"].to_numpy())


@pytest.fixture(scope="module", params=["recorded", "loaded"])
def network(request, tmp_path_factory):
    recorded, path = (
        na.record(model, PARAMS, X, dynamic="batch"),
        tmp_path_factory.mktemp("n") / "n",
    )
    recorded.save(path)
    return recorded if request.param == "recorded" else na.Network.load(path)


def test_describe(network):
    assert network.describe().splitlines() == [
        "Network model",
        "inputs:",
        "  params.b: (hidden=3) float32",
        "  params.w: (embed=3, hidden=3) float32",
        "  x: (batch=any, embed=3) float32",
        "symbols:",
        "  hidden: (batch=any, hidden=3) float32",
        "outputs:",
        "  output.0: (batch=any) float32",
        "  output.1.flat: (all=3*batch) float32",
    ]
    assert "stablehlo.tanh" in network.stablehlo()


@pytest.mark.parametrize("batch", [1, 3])
def test_a_run_takes_any_order_and_any_dynamic_extent(network, batch, run):
    x = rand(5, embed=3, batch=batch)
    result = run(network.run, PARAMS, x)
    close(result.of("hidden"), by_hand(x), "batch hidden")
    close(result.output[0], by_hand(x).sum(1))
    close(result.output[1]["flat"], by_hand(x).ravel())


def test_payloads_are_the_defaults(network):
    assert_close(network.payload("params"), PARAMS)
    assert_close(network.payload("params.w"), PARAMS["w"])
    close(network.run(x=X * 2).of("hidden"), by_hand(X * 2))


def test_a_run_has_a_gradient(network):
    gradient = na.grad(lambda params: network.run(params, X).output[0].sum())(PARAMS)
    close(gradient["b"], (1 - by_hand(X) ** 2).sum(0))


REFUSED = [
    (lambda n: n.run(x=rand(batch=2, embd=3)), AxisError, "Did you mean 'embed'"),
    (lambda n: n.run(x=rand(batch=2, embed=4)), AxisError, "embed=3.*embed=4.*dynamic="),
    (lambda n: n.run(x=rand(batch=0, embed=3)), AxisError, "cannot be empty"),
    (lambda n: n.run(x=X.array), AxisError, r"needs x to be \(batch=any, embed=3\)"),
    (lambda n: n.run(x=X.astype(int)), TypeError, "astype"),
    (lambda n: n.run({"w": PARAMS["w"]}), TypeError, "Missing: 'params.b'"),
    (lambda n: n.run(PARAMS, X, X), TypeError, "'params', 'x'"),
    (lambda n: n.run().of("hiden"), ValueError, "Did you mean 'hidden'"),
    (lambda n: n.payload("hidden"), ValueError, "no input 'hidden'"),
    (lambda n: n.save("never", platforms=["gpu"]), ValueError, "'cuda'"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED)
def test_bad_input_is_refused(network, call, error, message):
    with pytest.raises(error, match=message):
        call(network)


def test_shapes_are_checked_when_recording():
    with pytest.raises(AxisError, match=r"\(batch=any batch, embed=3\).*\(hidden=3\)"):
        na.record(na.add, X, PARAMS["b"], dynamic="batch")
    with pytest.raises(AxisError, match="Did you mean 'batch'"):
        na.record(na.relu, X, dynamic="bach")
    with pytest.raises(AxisError, match="one extent for 'batch'"):
        na.record(na.add, X, X, dynamic="batch").run(rand(batch=2, embed=3), X)


def test_arguments_that_share_a_dynamic_axis_come_together(tmp_path, run):
    def pool(scale, x, mask):
        return scale * x.mean("time", mask=mask)

    x, mask = t([1.0, 2.0, 9.0], "time"), t([True, True, False], "time")
    recorded = na.record(pool, 1.0, x, mask, dynamic="time")
    recorded.save(tmp_path / "n")
    for network in (recorded, na.Network.load(tmp_path / "n")):
        with pytest.raises(TypeError, match="got x but not mask.*'time'"):
            run(network.run, 1.0, x)
        with pytest.raises(TypeError, match="got mask but not x"):
            network.run(mask=mask)
        assert network.run(x=x, mask=mask | True).output.item() == 4
        assert network.run(2.0).output.item() == 3


def test_the_function_is_traced_once_and_sealed(tmp_path):
    scales = [2.0]
    network = na.record(lambda x, shift: x * scales.pop() + shift, t([1.0]), 1.0)
    network.save(tmp_path / "n", platforms=("cpu", "tpu"))
    close(network.run(t([3.0]), 2).output, [8])
    close(na.Network.load(tmp_path / "n").run().output, [3])


def test_gradients_are_recorded_to_second_order():
    def f(x):
        return (x.clamp(0, 9).square().symbol("square") * x).sum()

    run = na.record(na.grad(lambda x: na.grad(f)(x).sum()), t([0.0, 0.0])).run(t([1.0, 2.0]))
    close(run.output, [6, 12])
    close(run.of("square"), [1, 4])


@pytest.fixture(params=[False, True], ids=["remat", "remat3"])
def _either_remat(request):
    before = jax.config.jax_remat3
    jax.config.update("jax_remat3", request.param)
    yield
    jax.config.update("jax_remat3", before)


@pytest.mark.usefixtures("_either_remat")
def test_a_checkpointed_function_is_saved_with_its_symbols_and_gradient(tmp_path):
    na.record(jax.checkpoint(model), PARAMS, X, dynamic="batch").save(tmp_path / "n")
    network = na.Network.load(tmp_path / "n")
    close(network.run().of("hidden"), by_hand(X))
    gradient = na.grad(lambda params: network.run(params, X).output[0].sum())(PARAMS)
    close(gradient["b"], (1 - by_hand(X) ** 2).sum(0), rtol=1e-4)
    with pytest.raises(ValueError, match="'s' inside scan"):
        na.record(lambda x: na.scan(lambda c, x: (c, x.symbol("s")), "batch")(0, x), X)


@pytest.mark.usefixtures("_either_remat")
@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint])
def test_symbols_are_found_inside_cached_calls(wrap):
    inner = wrap(lambda x: x.exp().symbol("inner").square().sum())
    inner(t([0.0]))
    for f in (inner, na.grad(inner)):
        close(na.record(f, t([0.0])).run().of("inner"), [1])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: na.scan(lambda c, x: (c, x.symbol("s")), "batch")(0, x), "'s' inside scan"),
        (na.vmap(lambda x: x.symbol("s"), "batch"), "'s' inside vmap"),
        (lambda x: x.symbol("s") + x.exp().symbol("s"), "'s' twice"),
    ],
)
def test_a_symbol_without_one_value_is_refused(f, message):
    with pytest.raises(ValueError, match=message):
        na.record(f, X)


def test_a_layout_hint_is_dropped_even_from_a_cached_call():
    f = jax.jit(lambda x: x.with_layout(("embed", "batch")) * 2)
    f(X)
    close(na.record(f, X).run().output, X.to_numpy() * 2)


def test_a_module_is_an_argument(tmp_path):
    layer = nnx.Sequential(
        nn.Linear({"embed": 3}, {"c": 2}, rngs=nnx.Rngs(0)), nn.BatchNorm({"c": 2})
    )
    layer.eval()
    network = na.record(lambda model, x: model(x), layer, X)
    network.save(tmp_path / "n")
    loaded = na.Network.load(tmp_path / "n")
    for each, given in ((network, layer), (loaded, layer), (loaded, loaded.payload("model"))):
        assert_close(each.run(given, X * 2).output, layer(X * 2))
    layer.train()
    with pytest.raises(TypeError, match="record it again"):
        network.run(layer, X)


def test_host_arrays_keep_their_values_or_are_refused():
    swapped = np.array([1, 2], ">i8")
    network = na.record(lambda x, n: x + n, swapped, np.uint8(1))
    assert network.run().output.tolist() == [2, 3]
    assert network.run(swapped[::-1], 255).output.tolist() == [257, 256]
    for bad, message in [
        (np.array([2**32 + 1, 0]), "do not fit in int32"),
        (2**70, "do not fit in int32"),
        (np.ma.masked_equal([1, -9], -9), "masked array at x"),
    ]:
        with pytest.raises(ValueError, match=message):
            na.record(lambda x: x, bad)
        with pytest.raises(ValueError, match=message):
            network.run(bad)
    for number in (256, -1):
        with pytest.raises(ValueError, match="does not fit in uint8"):
            network.run(n=number)


def test_it_runs_in_a_fresh_process_without_the_source(network, tmp_path):
    network.save(tmp_path / "saved")
    assert b".py" not in (tmp_path / "saved").read_bytes()
    code = "import named_axis as na; print(na.Network.load('saved').run().output[0].sum().item())"
    assert float(python("-c", code, cwd=tmp_path).stdout) == pytest.approx(by_hand(X).sum(), 1e-5)


def test_a_version_1_file_loads():
    network = na.Network.load(ROOT / "tests" / "data" / "network-version1.safetensors")
    x = rand(7, batch=5, embed=3)
    close(network.run(x=x).of("hidden"), by_hand(x))
    gradient = na.grad(lambda params: network.run(params, x).output[0].sum())(PARAMS)
    close(gradient["b"], (1 - by_hand(x) ** 2).sum(0), rtol=1e-4)


def test_a_network_for_other_platforms_says_so(tmp_path):
    na.record(na.relu, X).save(tmp_path / "n", platforms="tpu")
    with pytest.raises(ValueError, match="saved for 'tpu'"):
        na.Network.load(tmp_path / "n").run()


def test_a_network_runs_where_its_arrays_are_and_not_on_the_default_platform(network, monkeypatch):
    monkeypatch.setattr(jax.export, "default_export_platform", lambda: "cuda")
    with pytest.raises(ValueError, match=r"is on cuda.*saved for 'cpu'.*\.to\(\)"):
        network.run(x=X)
    for call in (network.run, jax.jit(network.run)):
        close(call(x=X.to("cpu")).of("hidden"), by_hand(X))
    for device in ("cpu", jax.devices("cpu")[0]):
        with jax.default_device(device):
            close(network.run(x=X).of("hidden"), by_hand(X))


@pytest.mark.parametrize("platforms", ["cuda", ("cpu", "cuda"), "tpu"])
def test_eig_is_saved_for_the_cpu_alone(tmp_path, platforms):
    network = na.record(lambda a: na.linalg.eigvals(a, ("i", "j"), "k"), rand(i=2, j=2))
    with pytest.raises(ValueError, match="eigvals cannot be .* saved for '(cuda|tpu)'.*CPU alone"):
        network.save(tmp_path / "n", platforms=platforms)
    assert not list(tmp_path.iterdir())


def test_a_flipped_bit_in_a_recorded_input_is_named(tmp_path):
    weight, path = rand(i=8), tmp_path / "n"
    na.record(na.relu, weight).save(path)
    data = bytearray(path.read_bytes())
    data[data.index(weight.to_numpy().tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="the array payloads/0 is damaged"):
        na.Network.load(path)


def test_a_bad_file_is_named_with_the_cause(network, tmp_path):
    path = tmp_path / "bad"
    network.save(path)
    whole, contents = path.read_bytes(), na.load(path)
    for damage, cause in [
        (lambda: path.write_bytes(whole[:-9]), "truncated"),
        (lambda: na.save(path, {"x": jnp.ones(2)}), "no network"),
        (lambda: na.save(path, contents | {"named_axis.network": 3}), "newer"),
        (lambda: na.save(path, contents | {"program": contents["program"][::-1]}), "checksum"),
    ]:
        damage()
        with pytest.raises(ValueError, match=f"bad'.*{cause}"):
            na.Network.load(path)


@pytest.mark.parametrize("values", [[10.0], [10.0, 20.0, 30.0]])
def test_indexing_a_dynamic_axis(values):
    slices = slice(1, None), slice(2), slice(-2, None), slice(1, -1)

    def f(x):
        written = x.at[{"i": 3}].set(0), x.at[{"i": -1}].set(0)
        return x[{"i": 3}], x[{"i": -4}], x.sum() / x.size, written, [x[{"i": s}] for s in slices]

    past, before, mean, written, cut = na.record(f, rand(i=5), dynamic="i").run(t(values)).output
    assert past.isnan() & before.isnan()
    close(mean, np.mean(values))
    np.testing.assert_equal(
        [x.to_list() for x in written], [[*values[:-1], y] for y in (np.nan, 0)]
    )
    assert [x.to_list() for x in cut] == [values[s] for s in slices]


@pytest.mark.parametrize(
    "f",
    [lambda x: x.unstack("i"), lambda x: x.extent("i") ** 0.5],
)
def test_an_extent_that_is_needed_cannot_be_dynamic(f):
    with pytest.raises(AxisError, match="cannot leave 'i' free"):
        na.record(f, rand(i=4), dynamic="i")


def test_an_error_of_the_function_is_not_blamed_on_a_dynamic_axis():
    def f(x):
        raise ValueError(f"No use for {x.shape}.")

    with pytest.raises(ValueError, match="^No use for") as caught:
        na.record(f, X, dynamic="batch")
    assert caught.type is ValueError


def test_a_module_in_training_is_recorded_and_left_as_it_was():
    layer = nn.BatchNorm({"embed": 3})
    x = X.to_numpy()
    close(na.record(layer, X).run().output, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), rtol=1e-4)
    assert layer.num_batches_tracked.tensor.item() == 0
