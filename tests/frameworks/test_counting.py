"""Weighted parts of a batch give the loss and the gradient of the whole batch."""

import pytest
import torch
from torch.nn import functional

from shardwright.torch._counting import weighted_loss

CLASSES = torch.tensor([0.5, 2.0, 0.0, 1.0, 3.0])
LOSSES = {
    "plain": functional.cross_entropy,
    "module": torch.nn.CrossEntropyLoss(weight=CLASSES, label_smoothing=0.1),
    "nll": lambda x, y: functional.nll_loss(x.log_softmax(1), y, CLASSES),
    "twice": lambda x, y: functional.cross_entropy(x, y) + functional.cross_entropy(2 * x, y),
    "probabilities": lambda x, y: functional.cross_entropy(x, x.detach().flip(1).softmax(1)),
    "square": lambda x, _: x.square().mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_weighted_parts_give_the_mean_of_the_whole_batch(name):
    torch.manual_seed(0)
    scores, labels = torch.randn(6, 5, 7, requires_grad=True), torch.randint(5, (6, 7))
    labels[0], labels[1, 2:] = -100, -100
    parts = [
        weighted_loss(LOSSES[name], x, y, len(x))
        for x, y in zip(scores.split([1, 2, 3]), labels.split([1, 2, 3]), strict=True)
    ]
    found = sum(loss * weight for loss, weight in parts) / sum(weight for _, weight in parts)
    right = LOSSES[name](scores, labels)
    torch.testing.assert_close(found, right)
    torch.testing.assert_close(*(torch.autograd.grad(x, scores) for x in (found, right)))


def test_cross_entropies_over_different_labels_get_a_warning():
    def two_heads(scores, labels):
        return sum(functional.cross_entropy(scores, own) for own in labels)

    with pytest.warns(UserWarning, match="different labels"):
        weighted_loss(two_heads, torch.zeros(2, 3), torch.tensor([[0, 1], [2, -100]]), 2)
