import math

import pytest
import torch
from helpers import tiny_detector
from hypothesis import given
from hypothesis import strategies as st

from yolo4sod.training.assignment import assign_targets, find_candidates
from yolo4sod.training.loss import DetectionLoss, compute_distillation_terms, pad_objects
from yolo4sod.training.muon import Muon, orthogonalise

with torch.no_grad():
    UNTRAINED = tiny_detector().eval()(torch.rand(1, 3, 70, 101))
PREDICTIONS = {name: x[0] for name, x in UNTRAINED.items()}


@given(st.floats(0, 100), st.floats(0, 69), st.floats(0.01, 40))
def test_any_object_gets_positives_near_it(x, y, side):
    boxes = torch.tensor([[x - side / 2, y - side / 2, x + side / 2, y + side / 2]])
    candidates = find_candidates(boxes, (70, 101), (4, 8, 16), 3)
    assert len(candidates.unique()) == 36
    centres = UNTRAINED["boxes"][0, candidates[0]].view(3, 12, 2, 2).mean(2)
    assert ((centres - torch.tensor([x, y])).abs().amax((1, 2)) < torch.tensor([7, 14, 28])).all()
    zero = torch.tensor([0])
    assert assign_targets(PREDICTIONS, boxes, zero, candidates).qualities.max() >= 0.05


def test_in_a_crowd_each_object_has_a_prediction_and_none_serves_two():
    boxes = torch.tensor([20.0, 20, 30, 30]) + torch.rand(12, 4) * 3
    candidates = find_candidates(boxes, (70, 101), (4, 8, 16), 3)
    zeros = torch.zeros(12, dtype=torch.int64)
    indices, qualities = assign_targets(PREDICTIONS, boxes, zeros, candidates)
    positives = indices[qualities > 0]
    assert 12 <= len(positives.unique()) == len(positives)
    assert (qualities > 0).any(1).all()
    assert qualities.isfinite().all()


@given(st.integers(0, 30), st.integers(1, 50))
def test_padding_rows_change_no_loss_term(object_count, padding_count):
    corners = torch.rand(object_count, 2) * 12  # where the padding rows' box lies
    zeros = torch.zeros(object_count, 1)
    objects = torch.cat([zeros, corners, corners + 8, zeros + 1], dim=1)
    compute_terms = DetectionLoss(tiny_detector().config).compute_supervised_terms
    padded = pad_objects(objects, object_count + padding_count)
    torch.testing.assert_close(*(compute_terms(UNTRAINED, x, (70, 101)) for x in (objects, padded)))


def test_distillation_has_no_gradient_exactly_where_the_student_equals_the_teacher():
    def compute_logit_gradients(offset):
        student = {name: (x + offset).requires_grad_() for name, x in UNTRAINED.items()}
        terms = compute_distillation_terms(student, UNTRAINED)
        terms.sum().backward()
        return terms[0], student["objectness_logits"].grad, student["class_logits"].grad

    assert all(x.abs().max() < 1e-6 for x in compute_logit_gradients(0))
    assert all(x.min() >= 0 and x.max() > 1e-4 for x in compute_logit_gradients(1))


def test_label_smoothing_by_hand():
    outputs = {
        **UNTRAINED,
        "class_logits": torch.tensor([2.0, -1, -1]).expand_as(UNTRAINED["class_logits"]),
    }
    target = [{"boxes": torch.tensor([[10.0, 10, 22, 24]]), "labels": torch.tensor([0])}]
    plain, smooth = (
        DetectionLoss(tiny_detector().config, s)(outputs, target, (70, 101)) for s in (0, 0.2)
    )
    cost = math.log1p(math.exp(-2)) + 2 * math.log1p(math.exp(-1))
    assert smooth["class"] / plain["class"] == pytest.approx((cost + 0.1 * (2 + 1 + 1)) / cost)


def test_without_objects_the_loss_is_the_background_term_by_hand():
    nothing = [{"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}]
    terms = DetectionLoss(tiny_detector().config)(UNTRAINED, nothing, (70, 101))
    background = -(1 - UNTRAINED["objectness_logits"].sigmoid()).log().sum().item()
    assert [term.item() for term in terms.values()] == pytest.approx([0, 0.6 * background, 0], 1e-3)


@pytest.mark.parametrize("shape", [(16, 144), (64, 16)])
def test_orthogonalising_comes_close_to_the_svd(shape):
    matrices = torch.randn(3, *shape)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise(matrices) - u @ vh, 2).max() < 0.35


def test_muon_moves_as_pytorchs_does():
    start = torch.randn(16, 8, 3, 3) * 0.01
    kernel, matrix = start.clone().requires_grad_(), start.flatten(1).clone().requires_grad_()
    ours = Muon([kernel], 0.01, 0.1, torch.float32)
    theirs = torch.optim.Muon([matrix], 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (
        kernel - start
    ).norm()  # theirs is bfloat16
