"""The training loop. Every step depends only on the seed and its number, so a resumed run repeats exactly."""

import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from attriflow.errors import AttriflowError, AttriflowWarning, NotRepeatableWarning
from attriflow.files import atomic_path
from attriflow.models.config import Finetune
from attriflow.models.running.devices import deterministic, give_up_determinism
from attriflow.seeding import derive_rng, derive_seed, seeded_globals

Progress = Callable[[int, int], None]
"""A function that is called after each update, with the number of updates done and their total."""
_UPDATES_SORTED_TOGETHER = 8
"""To reduce padding, the shuffled examples are sorted by length in chunks of this many updates."""
_FLOAT16_LOSS_SCALES = (1024, 32, 1)
"""Factors for the loss of a float16 model, in which small gradients would vanish. Each update takes the first factor
under which no gradient overflows."""
_LAST_UPDATES = 3
"""The final loss of a training is the mean over the last tenth of its updates, but over at least this many."""


def plan_updates(lengths: Sequence[int], settings: Finetune, seed: int) -> list[list[int]]:
    """For each update of the weights, in all epochs, the indices of its examples.

    The examples are shuffled, with similar lengths together so that little is padding.
    """
    size = settings.batch_size * settings.accumulation
    updates: list[list[int]] = []
    for epoch in range(settings.epochs):
        rng = derive_rng(seed, "epoch", epoch)
        shuffled = rng.permutation(len(lengths)).tolist()
        window = size * _UPDATES_SORTED_TOGETHER
        order: list[int] = []
        for start in range(0, len(shuffled), window):
            order += sorted(shuffled[start : start + window], key=lambda index: lengths[index])
        groups = [order[start : start + size] for start in range(0, len(order), size)]
        updates += [groups[index] for index in rng.permutation(len(groups))]
    return updates


def share_of_peak_rate(step: int, steps: int) -> float:
    """The learning rate of update number `step` (from 0) of `steps`, as a share of its peak.

    It rises over the first tenth of the updates, and then falls linearly.
    """
    warmup = max(1, steps // 10)
    return min((step + 1) / warmup, (steps - step) / max(1, steps - warmup))


def train(
    model: torch.nn.Module,
    summed_loss: Callable[[list[int]], torch.Tensor],
    lengths: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Train the parameters that require a gradient, and return the loss of each update.

    `summed_loss` gives the total loss of the examples with the given indices, and `lengths` has each example's length.
    The state is saved to the file `checkpoint` at intervals, and training resumes from that file if it exists.
    """
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=settings.weight_decay, fused=True)
    updates = plan_updates(lengths, settings, seed)
    losses = _resume(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else []
    saved_at = time.monotonic()
    rows = settings.batch_size
    loss_scales = _FLOAT16_LOSS_SCALES if any(p.dtype == torch.float16 for p in model.parameters()) else (1,)
    model.train()
    with deterministic(next(model.parameters()).device):
        for step in range(len(losses), len(updates)):
            optimizer.param_groups[0]["lr"] = settings.learning_rate * share_of_peak_rate(step, len(updates))
            for scale in loss_scales:
                step_seed = derive_seed(seed, "step", step)
                loss, rows = _accumulate_gradient(model, summed_loss, updates[step], rows, step_seed, scale)
                if torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0).isfinite() and np.isfinite(loss):
                    break
                optimizer.zero_grad()
            else:
                raise AttriflowError(
                    f"The loss or its gradient is not finite at step {step + 1}. "
                    "Lower 'learning_rate', or avoid float16."
                )
            losses.append(loss)
            optimizer.step()
            optimizer.zero_grad()
            if checkpoint and time.monotonic() - saved_at >= settings.checkpoint_seconds:
                _save_checkpoint(checkpoint, model, optimizer, losses)
                saved_at = time.monotonic()
            progress(step + 1, len(updates))
    model.eval().requires_grad_(False)
    return losses


def warn_of_divergence(losses: Sequence[float], classes: int) -> None:
    """Warn if training ruined the model: the final loss is above the first, and over twice that of uniform guessing."""
    final = np.mean(losses[-max(_LAST_UPDATES, len(losses) // 10) :])
    guessing = np.log(classes)
    if len(losses) > 1 and final > max(losses[0], 2 * guessing):
        message = (
            f"The training diverged: its loss began at {losses[0]:.2f} and ends at {final:.2f}, where guessing gives "
            f"{guessing:.2f}. Lower 'learning_rate'."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)


def _accumulate_gradient(
    model: torch.nn.Module,
    summed_loss: Callable[[list[int]], torch.Tensor],
    examples: list[int],
    rows: int,
    seed: int,
    loss_scale: int,
) -> tuple[float, int]:
    """Accumulate one update's gradient, `rows` examples at a time, or fewer if the GPU runs out of memory.

    Returns the update's mean loss, and the number of examples per pass that did fit.
    """
    while True:
        total = 0.0
        try:
            with seeded_globals(seed):
                for start in range(0, len(examples), rows):
                    loss = summed_loss(examples[start : start + rows]) / len(examples)
                    (loss * loss_scale).backward()
                    total += loss.item()
            for parameter in model.parameters():
                if loss_scale != 1 and parameter.grad is not None:
                    parameter.grad /= loss_scale
            return total, rows
        except torch.OutOfMemoryError:
            # Batch norm mixes the rows, so there a smaller batch would train another model.
            if rows == 1 or any("BatchNorm" in type(module).__name__ for module in model.modules()):
                raise
            rows //= 2
            message = f"The GPU ran out of memory, so training goes on with {rows} examples a pass."
            warnings.warn(f"{message} A larger GPU will not repeat it exactly.", NotRepeatableWarning, stacklevel=2)
        except RuntimeError as error:
            if not give_up_determinism(error):
                raise
        model.zero_grad()


def _changing_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The model's tensors that training may change, by name: its trainable parameters and its buffers."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad} | dict(model.named_buffers())


def _save_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in _changing_tensors(model).items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
    tensors["losses"] = torch.tensor(losses, dtype=torch.float64)
    with atomic_path(path) as scratch:
        save_file({name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}, scratch)


def _resume(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    """Load a checkpoint into the model and the optimizer, and return the losses of the updates done so far."""
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError):
        raise AttriflowError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from None
    with torch.no_grad():
        for name, tensor in _changing_tensors(model).items():
            tensor.copy_(tensors[f"model/{name}"])
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return tensors["losses"].tolist()
