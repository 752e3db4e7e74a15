"""From a language model's logits to one number for each explained token of its response."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attriflow.models.inputs.response import Response


class ResponseTerms:
    """For a batch of responses. Logits are (rows, steps, vocabulary), and a shorter row's last steps give 0."""

    def __init__(self, responses: Sequence[Response], device: torch.device) -> None:
        counts = torch.tensor([response.explained for response in responses], device=device)
        steps = torch.arange(int(counts.max()), device=device)
        self.is_used = steps < counts[:, None]
        self.from_end = (counts[:, None] - steps).clamp(min=1)
        """For each step, how far from the end of its row the logits are read."""
        tokens = [torch.tensor(response.ids[-response.explained :]) for response in responses]
        self.tokens = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True).to(device)[..., None]
        self.has_foil = torch.tensor([[response.foil_id is not None] for response in responses], device=device)
        foils = torch.tensor([response.foil_id or 0 for response in responses], device=device)
        self.foils = foils[:, None, None].expand_as(self.tokens)

    def outputs(self, logits: Tensor) -> Tensor:
        """(rows, steps): each token's logit, less its foil's or else the vocabulary's mean."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        own, foil = logits.gather(2, self.tokens)[..., 0], logits.gather(2, self.foils)[..., 0]
        return (own - torch.where(self.has_foil, foil, logits.mean(2))) * self.is_used

    def probability_leads(self, logits: Tensor) -> Tensor:
        """(rows, steps): each token's probability in the whole vocabulary, less its foil's if it has one."""
        probabilities = logits.double().softmax(2)
        own, foil = probabilities.gather(2, self.tokens)[..., 0], probabilities.gather(2, self.foils)[..., 0]
        return (own - foil * self.has_foil) * self.is_used

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """(rows, steps). With a foil, it is the probability in a choice between the two tokens."""
        among_all = logits.double().log_softmax(2).gather(2, self.tokens)[..., 0]
        against_foil = torch.nn.functional.logsigmoid(self.outputs(logits).double())
        return torch.where(self.has_foil, against_foil, among_all) * self.is_used
