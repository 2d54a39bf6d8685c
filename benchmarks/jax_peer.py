"""PPO as one jitted JAX function over xminigrid, whose Unlock is simpler than the reference's.

The convolutions are products over patches, which is about twice as fast as XLA's own on a CPU.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
import xminigrid
from xminigrid.wrappers import GymAutoResetWrapper

from benchmarks import work


def _initial(key: Any, actions: int) -> list[tuple[Any, Any]]:
    sizes = [(12, 16), (64, 32), (128, 64), (64, 64), (64, actions), (64, 64), (64, 1)]
    gains = [2**0.5] * 4 + [0.01, 2**0.5, 1]
    return [
        (jax.nn.initializers.orthogonal(gain)(part, size), jnp.zeros(size[1]))
        for part, size, gain in zip(jax.random.split(key, 7), sizes, gains, strict=True)
    ]


def _network(layers: Any, grids: Any) -> tuple[Any, Any]:
    def dense(x: Any, index: int) -> Any:
        return x @ layers[index][0] + layers[index][1]

    def convolve(x: Any, index: int) -> Any:
        patches = jnp.concatenate(
            [x[:, i : x.shape[1] - 1 + i, j : x.shape[2] - 1 + j] for i in (0, 1) for j in (0, 1)], 3
        )
        return jax.nn.relu(dense(patches.reshape(-1, patches.shape[3]), index)).reshape(
            *patches.shape[:3], -1
        )

    x = jnp.pad(grids.astype(jnp.float32), ((0, 0), (0, 0), (0, 0), (0, 1)))  # xminigrid has two channels.
    x = convolve(x, 0).reshape(-1, 3, 2, 3, 2, 16).max((2, 4))
    x = convolve(convolve(x, 1), 2).reshape(-1, 64)
    return jax.nn.log_softmax(dense(jnp.tanh(dense(x, 3)), 4)), dense(jnp.tanh(dense(x, 5)), 6)[:, 0]


def _chosen(log_p: Any, actions: Any) -> Any:
    return jnp.take_along_axis(log_p, actions[:, None], 1)[:, 0]


def _loss(layers: Any, grids: Any, actions: Any, old: Any, gains: Any, targets: Any) -> Any:
    log_p, values = _network(layers, grids)
    ratio, gains = jnp.exp(_chosen(log_p, actions) - old), (gains - gains.mean()) / (gains.std() + 1e-8)
    surrogate = jnp.minimum(ratio * gains, jnp.clip(ratio, 1 - work.CLIP, 1 + work.CLIP) * gains)
    entropy = -(jnp.exp(log_p) * log_p).sum(1)
    return (work.VALUE_WEIGHT * (values - targets) ** 2 - surrogate - work.ENTROPY * entropy).mean()


def ppo(seconds: float) -> work.Figures:
    env, rules = xminigrid.make("MiniGrid-Unlock")
    env = GymAutoResetWrapper(env)
    adam = optax.chain(optax.clip_by_global_norm(work.GRAD_CLIP), optax.adam(work.LR, eps=1e-5))

    @jax.jit
    def iterate(layers: Any, memory: Any, worlds: Any, key: Any) -> tuple[Any, ...]:
        key, acting, shuffling = jax.random.split(key, 3)

        def act(worlds: Any, key: Any) -> tuple[Any, Any]:
            log_p, values = _network(layers, worlds.observation)
            actions = jax.random.categorical(key, log_p)
            after = jax.vmap(env.step, (None, 0, 0))(rules, worlds, actions)
            return after, (
                worlds.observation,
                actions,
                _chosen(log_p, actions),
                values,
                after.reward,
                ~after.last(),
            )

        worlds, (grids, actions, old, values, rewards, going) = jax.lax.scan(
            act, worlds, jax.random.split(acting, work.HORIZON)
        )
        following = jnp.concatenate([values[1:], _network(layers, worlds.observation)[1][None]])
        errors = rewards + work.GAMMA * following * going - values
        _, gains = jax.lax.scan(
            lambda later, row: (row[0] + work.GAMMA * work.LAMBDA * row[1] * later,) * 2,
            jnp.zeros(work.ENVS),
            (errors, going),
            reverse=True,
        )
        columns = [
            x.reshape(work.ROLLOUT, *x.shape[2:]) for x in (grids, actions, old, gains, gains + values)
        ]

        def descend(state: Any, rows: Any) -> tuple[Any, None]:
            moves, memory = adam.update(jax.grad(_loss)(state[0], *(x[rows] for x in columns)), state[1])
            return (optax.apply_updates(state[0], moves), memory), None

        orders = jax.vmap(lambda key: jax.random.permutation(key, work.ROLLOUT))(
            jax.random.split(shuffling, work.EPOCHS)
        )
        return *jax.lax.scan(descend, (layers, memory), orders.reshape(-1, work.MINIBATCH))[0], worlds, key

    key = jax.random.key(0)
    layers = _initial(key, env.num_actions(rules))
    worlds = jax.jit(jax.vmap(lambda key: env.reset(rules, key)))(jax.random.split(key, work.ENVS))
    state = [layers, adam.init(layers), worlds, key]

    def step() -> None:
        state[:] = jax.block_until_ready(iterate(*state))

    step()  # The first result has stricter types than the start, so the second call compiles again.
    return work.throughput(step, work.ROLLOUT, seconds)
