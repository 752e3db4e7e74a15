"""The training loop. Every step depends only on the seed and its number, so a resumed run repeats exactly."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.models.config import Finetune
from attriflow.seeding import derive_rng, derive_seed, seeded_globals

Progress = Callable[[int, int], None]
_UPDATES_SORTED_TOGETHER = 8


def plan_updates(lengths: Sequence[int], settings: Finetune, seed: int) -> list[list[int]]:
    """The examples of each update: shuffled, with similar lengths together so that little is padding."""
    size = settings.batch_size * settings.accumulation
    updates: list[list[int]] = []
    for epoch in range(settings.epochs):
        rng = derive_rng(seed, "epoch", epoch)
        order = rng.permutation(len(lengths)).tolist()
        window = size * _UPDATES_SORTED_TOGETHER
        order = [
            i for at in range(0, len(order), window) for i in sorted(order[at : at + window], key=lengths.__getitem__)
        ]
        groups = [order[at : at + size] for at in range(0, len(order), size)]
        updates += [groups[index] for index in rng.permutation(len(groups))]
    return updates


def train(
    model: torch.nn.Module,
    summed_loss: Callable[[list[int]], torch.Tensor],
    lengths: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Train the parameters that require a gradient, and return the loss of each update."""
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=settings.weight_decay, fused=True)
    updates = plan_updates(lengths, settings, seed)
    losses = _resume(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else []
    warmup, saved_at = max(1, len(updates) // 10), time.monotonic()
    model.train()
    for step in range(len(losses), len(updates)):
        rate = min((step + 1) / warmup, (len(updates) - step) / max(1, len(updates) - warmup))
        optimizer.param_groups[0]["lr"] = settings.learning_rate * rate
        losses.append(0.0)
        with seeded_globals(derive_seed(seed, "step", step)):
            for at in range(0, len(updates[step]), settings.batch_size):
                loss = summed_loss(updates[step][at : at + settings.batch_size]) / len(updates[step])
                loss.backward()
                losses[-1] += loss.item()
        if not np.isfinite(losses[-1]):
            raise AttriflowError(f"The loss is not finite at step {step + 1}. Lower 'learning_rate', or avoid float16.")
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if checkpoint and time.monotonic() - saved_at >= settings.checkpoint_seconds:
            _save(checkpoint, model, optimizer, losses)
            saved_at = time.monotonic()
        progress(step + 1, len(updates))
    model.eval().requires_grad_(False)
    return losses


def _changing(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: p for name, p in model.named_parameters() if p.requires_grad} | dict(model.named_buffers())


def _save(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in _changing(model).items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
    tensors["losses"] = torch.tensor(losses, dtype=torch.float64)
    with atomic_path(path) as scratch:
        scratch.write_bytes(save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}))


def _resume(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError):
        raise AttriflowError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from None
    with torch.no_grad():
        for name, tensor in _changing(model).items():
            tensor.copy_(tensors[f"model/{name}"])
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return tensors["losses"].tolist()
