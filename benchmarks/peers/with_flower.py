"""Flower's simulation on Ray, with one actor a core that keeps the data and model loaded."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from problem import solve
from torch_model import build


def train(problem, after_round):
    client, server, results = ClientApp(), ServerApp(), []
    clients = len(problem.arrays()[0])

    @client.train()
    def train_locally(message, context):
        own = context.node_config["partition-id"]
        x, y = (torch.from_numpy(values[own]) for values in problem.arrays()[:2])
        model = build(problem)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), lr=problem.lr)
        for _ in range(problem.local_epochs):
            for batch in torch.randperm(len(y)).split(problem.batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
        arrays, metrics = ArrayRecord(model.state_dict()), MetricRecord({"num-examples": len(y)})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    @server.main()
    def federate(grid, _):
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
        result = strategy.start(
            grid,
            ArrayRecord(build(problem).state_dict()),
            problem.rounds,
            evaluate_fn=lambda done, _: after_round() if done else None,
        )
        names = dict(build(problem).named_parameters())
        results.extend(result.arrays[name].numpy() for name in names)

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": problem.threads, "include_dashboard": False},
    }
    run_simulation(server, client, clients, backend_config=backend)
    return results


if __name__ == "__main__":
    solve(train)
