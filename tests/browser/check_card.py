"""The card in headless Chromium. ``make browser`` runs this, and leaves screenshots in build/."""

import html
import json
import os
import re
import shutil
import subprocess

import jax.numpy as jnp
import pytest

import named_axis as na
from tests.helpers import INF, NAN, ROOT, rand, t

MARKUP = "<img/src=x/onerror=document.title='ran'>"
QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""
PAGES = {"light": "color:#111;background:#fff", "dark": "color:#ddd;background:#111"}

# The worst contrast of any text with all that lies behind it, as WCAG defines it.
MEASURE = """<script>onload = () => {
  const parse = colour => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const over = (top, under, alpha) => under.map((v, i) => top[i] * alpha + v * (1 - alpha));
  const behind = node => {
    const own = parse(getComputedStyle(node).backgroundColor);
    return own[3] == 1 ? own.slice(0, 3) : over(own, behind(node.parentElement), own[3]);
  };
  const linear = v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const contrast = node => {
    const style = getComputedStyle(node), back = behind(node);
    const ratio = light(over(parse(style.color), back, +style.opacity)) / light(back);
    return Math.max(ratio, 1 / ratio);
  };
  const inside = [...document.querySelectorAll("main *")];
  document.querySelector("output").textContent = JSON.stringify({
    title: document.title,
    text: document.querySelector("main").innerText,
    images: [...document.images].map(image => image.naturalWidth),
    contrast: Math.min(...inside.filter(node => node.innerText).map(contrast)),
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
}</script>"""


def rings(count, side):
    """Images that are redder to the right and greener downwards, under blue rings."""
    y, x = na.linspace("y", 0, 1, side), na.linspace("x", 0, 1, side * 4 // 3)
    shape = {"batch": count, **y.shape, **x.shape}
    radius = ((y - 0.5).broadcast_to(shape).square() + ((x - 0.5) * 4 / 3).square()).sqrt()
    blue = (radius * na.linspace("batch", 12, 60, count)).cos() / 2 + 0.5
    return na.stack([x.broadcast_to(shape), y.broadcast_to(shape), blue], "channel")


def cards(theme):
    batch = rings(20, 24).at[{"batch": 11, "y": 5, "x": 20, "channel": 1}].set(NAN)
    wave = na.linspace("time", 0, 12, 600).outer(na.linspace("pitch", 0.2, 2, 40)).sin()
    return [
        x.to_html(theme)
        for x in (
            t([[1.5, NAN, -2], [0.25, INF, 1e-7]], "batch embed"),
            rand(batch=2, head=2, dim=3).astype(jnp.bfloat16).with_grad(),
            wave.at[{"time": 9, "pitch": 30}].set(NAN).permute("pitch", "time"),
            rand(batch=4, query=24, key=24).causal_mask("query", "key").softmax("key"),
            (rings(1, 300) * 255).astype(jnp.uint8),
            batch,
            rings(3, 24).rename("batch", MARKUP) * 4 - 2,
            rand(layer=5, **{MARKUP: 20}, key=30).at[{"layer": 3, "key": 7}].set(-INF),
            na.arange(MARKUP, 5000),
            t([True, False], "$a$&amp;"),
            t([1 + 2j, -3j]),
            na.zeros({"x" * 5000: 0}),
        )
    ]


def chromium(profile, *arguments):
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    assert program, "Install Chromium, or name it in the environment variable CHROMIUM."
    flags = [*QUIET.split(), "--window-size=1500,1750"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    run = subprocess.run([program, *flags, *arguments], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize(
    ("page", "theme"), [("light", None), ("dark", None), ("light", "dark"), ("dark", "light")]
)
def test_the_card_is_readable_and_names_stay_text(tmp_path, page, theme):
    path, shot = tmp_path / "cards.html", ROOT / "build" / f"cards-{theme or 'auto'}-on-{page}.png"
    body = f"<main>{' '.join(cards(theme))}</main><output hidden></output>{MEASURE}"
    path.write_text(f'<!doctype html><title>cards</title><body style="{PAGES[page]}">{body}')
    shot.parent.mkdir(exist_ok=True)
    chromium(tmp_path / "first", f"--screenshot={shot}", path.as_uri())
    dom = chromium(tmp_path / "second", "--dump-dom", path.as_uri())
    found = json.loads(html.unescape(re.search("<output[^>]*>(.*?)</output>", dom, re.S)[1]))
    assert found["title"] == "cards"
    assert MARKUP in found["text"]
    assert "$a$&amp;" in found["text"]
    assert found["images"] == [200, 24, 134, *[32] * 11, 30, 250]
    assert found["contrast"] >= 4.5
    assert not found["overflows"]
