"""784-800-800-10 on MNIST in bayesian-torch, and in plain torch with no posterior."""

import time

import torch
import torchvision
from torch import nn

from benchmarks import work
from sidelong.locations import data_folder


def classifier(bayesian: bool, epochs: int) -> work.Figures:
    """With the same prior, starting σ, schedule and smoothing as Sidelong."""
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    train, test = (torchvision.datasets.MNIST(data_folder(), part, download=True) for part in (True, False))
    images, test_images = (part.data.flatten(1) / 255 for part in (train, test))
    model = nn.Sequential(nn.Linear(784, 800), nn.ReLU(), nn.Linear(800, 800), nn.ReLU(), nn.Linear(800, 10))
    if bayesian:
        starts = [layer.weight.data for layer in model[::2]]
        prior = {"prior_mu": 0, "prior_sigma": 0.1, "posterior_mu_init": 0, "posterior_rho_init": -5.8}
        dnn_to_bnn(model, prior | {"type": "Reparameterization", "moped_enable": False})
        for layer, start in zip(model[::2], starts, strict=True):
            layer.mu_weight.data = start
    adam, per_epoch = torch.optim.Adam(model.parameters(), 3e-3, fused=True), len(images) // work.BATCH
    schedule = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, epochs * per_epoch)
    ready = time.time()
    for _ in range(epochs):
        for rows in torch.randperm(len(images))[: per_epoch * work.BATCH].view(per_epoch, -1):
            loss = nn.functional.cross_entropy(model(images[rows]), train.targets[rows], label_smoothing=0.1)
            adam.zero_grad()
            # Its KL is a mean over each layer's weights, of which there are about 640,000.
            (loss + 0.001 * 640_000 / len(images) * get_kl_loss(model) if bayesian else loss).backward()
            adam.step()
            schedule.step()
    rate = epochs * per_epoch * work.BATCH / (time.time() - ready)
    with torch.no_grad():
        accuracy = (sum(model(test_images) for _ in range(4)).argmax(1) == test.targets).float().mean()
    return {"rate": rate, "ready": ready, "accuracy": float(accuracy)}
