"""Proximal policy optimisation, which learns to balance a pole on a cart.

The physics is written for one cart. A Tensor of keys with an ``env`` axis makes it run many, each
with its own random numbers.
"""

import math
from typing import NamedTuple

import jax
import optax
from flax import nnx

import named_axis as na
from named_axis import Tensor, nn
from named_axis.distributions import Categorical

STATE, HIDDEN = {"state": 4}, {"hidden": 32}
SCALE = Tensor([1.0, 1.0, 0.1, 1.0], "state")  # Typical position, speed, angle and spin.
ENVS, STEPS, UPDATES, BATCH = 32, 64, 16, 256
DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2


def start(keys):
    return na.uniform(STATE, keys, -0.05, 0.05)


def push(state, action):
    """CartPole's state after 20 ms of a push left or right, and whether the episode has failed."""
    gravity, mass, pole_mass, half_length = 9.8, 1.1, 0.1, 0.5
    _, speed, angle, spin = state.unstack("state")
    force = na.where(action == 1, 10.0, -10.0)
    drive = (force + pole_mass * half_length * spin**2 * angle.sin()) / mass
    inertia = half_length * (4 / 3 - pole_mass * angle.cos() ** 2 / mass)
    turning = (gravity * angle.sin() - drive * angle.cos()) / inertia
    acceleration = drive - pole_mass * half_length * turning * angle.cos() / mass
    state = state + 0.02 * na.stack([speed, acceleration, spin, turning], "state")
    position, _, angle, _ = state.unstack("state")
    return state, (position.abs() > 2.4) | (angle.abs() > math.radians(12))


class Agent(nnx.Module):
    def __init__(self, rngs):
        self.actor = nn.Linear(STATE, HIDDEN, rngs=rngs)
        self.actor_head = nn.Linear(HIDDEN, {"action": 2}, rngs=rngs)
        self.critic = nn.Linear(STATE, HIDDEN, rngs=rngs)
        self.critic_head = nn.Linear(HIDDEN, {"value": 1}, rngs=rngs)

    def policy(self, state):
        logits = self.actor_head(self.actor(state / SCALE).tanh())
        return Categorical(logits=logits, axis="action")

    def value(self, state):
        return self.critic_head(self.critic(state / SCALE).relu()).squeeze("value")


class Experience(NamedTuple):
    state: Tensor
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor


def play(agent, state, key, steps):
    """Run every cart, and restart those that fail. Returns the last state and the history."""

    def advance(state, keys):
        action_keys, start_keys = keys.unstack("use")
        action = agent.policy(state).sample(action_keys)
        after, failed = push(state, action)
        return na.where(failed, start(start_keys), after), (state, action, after, failed)

    keys = na.split_key(key, {"time": steps, "env": ENVS, "use": 2})
    return na.scan(advance, "time")(state, keys)


def collect(agent, state, key):
    """Play, and estimate each action's advantage. The only reward is -1 for failing."""
    state, (states, actions, afters, failed) = play(agent, state, key, STEPS)
    values = agent.value(states)
    errors = na.where(failed, -1.0, DISCOUNT * agent.value(afters)) - values

    def look_back(later, step):
        error, failed = step
        advantage = error + na.where(failed, 0.0, DISCOUNT * TRACE_DECAY * later)
        return advantage, advantage

    backwards = na.scan(look_back, "time", reverse=True)
    _, advantages = backwards(na.zeros({"env": ENVS}), (errors, failed))
    log_probs = agent.policy(states).log_prob(actions)
    return state, Experience(states, actions, log_probs, advantages, values + advantages)


def loss(agent, batch):
    policy = agent.policy(batch.state)
    advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
    ratio = (policy.log_prob(batch.action) - batch.log_prob).exp()
    gain = na.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    value_error = (agent.value(batch.state) - batch.target).square()
    return (value_error - gain - 0.01 * policy.entropy()).mean().scalar()


def train(agent, optimizer, experience, key):
    chosen = na.randint(key, {"batch": BATCH}, 0, STEPS * ENVS)
    index = {"time": chosen // ENVS, "env": chosen % ENVS}
    batch = Experience(*(x[index] for x in experience))
    optimizer.update(agent, nnx.grad(loss)(agent, batch))


@nnx.jit
def survival(agent, key):
    """The mean number of steps before a cart first fails, out of 500."""
    start_key, play_key = jax.random.split(key)
    state = start(na.split_key(start_key, {"env": ENVS}))
    _, (*_, failed) = play(agent, state, play_key, 500)
    return (failed.cumsum("time") == 0).sum("time").mean()


def main(seed=0, rounds=50):
    """Train, and return the survival of new carts before and after."""
    start_key, play_key, train_key, test_key = jax.random.split(jax.random.key(seed), 4)
    agent = Agent(nnx.Rngs(seed))
    before = survival(agent, test_key).item()

    schedule = optax.linear_schedule(0.01, 0, rounds * UPDATES)
    optimizer = nnx.Optimizer(agent, optax.adam(schedule), wrt=nnx.Param)
    rollout = nnx.jit_partial(collect, agent, graph_updates=False)
    step = nnx.jit_partial(train, agent, optimizer, graph_updates=False, donate_argnums=0)

    state = start(na.split_key(start_key, {"env": ENVS}))
    play_keys = na.split_key(play_key, {"round": rounds})
    train_keys = na.split_key(train_key, {"round": rounds, "update": UPDATES})
    for i in range(rounds):
        state, experience = rollout(state, play_keys[{"round": i}])
        for key in train_keys[{"round": i}].unstack("update"):
            step(experience, key)
    return before, survival(agent, test_key).item()


if __name__ == "__main__":
    before, after = main()
    print(f"Steps balanced, out of 500: {before:.0f} at first, and {after:.0f} after training")
