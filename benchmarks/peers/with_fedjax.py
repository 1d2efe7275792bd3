"""FedJAX's own `federated_averaging`. With several devices it takes the `pmap` backend."""

import fedjax
import jax
import jax.numpy as jnp
import numpy as np
from problem import solve

# XLA's convolutions on a CPU want the channels last.
TO_XLA, FROM_XLA = (2, 3, 1, 0), (3, 2, 0, 1)


def forward(layers, parameters, x, key):
    weights = iter(parameters)
    for kind, setting in layers:
        if kind == "Linear":
            x = x @ next(weights) + next(weights)
        elif kind == "Conv2d":
            order, padding = ("NHWC", "HWIO", "NHWC"), [(setting, setting)] * 2
            x = jax.lax.conv_general_dilated(x, next(weights), (1, 1), padding, None, None, order)
            x += next(weights)
        elif kind == "MaxPool2d":
            count, height, width, channels = x.shape
            x = x.reshape(count, height // 2, 2, width // 2, 2, channels).max((2, 4))
        elif kind == "Flatten":
            x = jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
        elif kind == "BatchNorm1d":
            x = jax.nn.standardize(x, axis=0) * next(weights) + next(weights)
        elif kind == "Dropout":
            key, own = jax.random.split(key)
            x *= jax.random.bernoulli(own, 1 - setting, x.shape) / (1 - setting)
        elif kind == "GELU":
            x = jax.nn.gelu(x, approximate=False)
        else:
            x = jax.nn.relu(x)
    return x


def reordered(weights, axes):
    return [np.transpose(values, axes if values.ndim == 4 else None) for values in weights]


def train(problem, after_round):
    x, y, weights = problem.arrays()
    x = np.ascontiguousarray(np.moveaxis(x, 2, -1))

    def loss(parameters, batch, key):
        outputs = forward(problem.layers, parameters, batch["x"], key)
        return fedjax.metrics.unreduced_cross_entropy_loss(batch["y"], outputs).mean()

    fedjax.set_for_each_client_backend("pmap" if jax.device_count() > 1 else "jit")
    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        jax.jit(jax.grad(loss)),
        fedjax.optimizers.sgd(problem.lr),
        fedjax.optimizers.sgd(1.0),
        fedjax.ShuffleRepeatBatchHParams(problem.batch_size, num_epochs=problem.local_epochs),
    )
    datasets = [fedjax.ClientDataset({"x": x[i], "y": y[i]}) for i in range(len(x))]
    clients = [(i, rows, jax.random.PRNGKey(i)) for i, rows in enumerate(datasets)]
    state = algorithm.init(list(map(jnp.asarray, reordered(weights, TO_XLA))))
    for _ in range(problem.rounds):
        state, _ = algorithm.apply(state, clients)
        jax.block_until_ready(state.params)
        after_round()
    return reordered(state.params, FROM_XLA)


if __name__ == "__main__":
    solve(train)
