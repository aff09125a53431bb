"""The training loop."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from yolo4sod.errors import InputError
from yolo4sod.evaluation.evaluate import evaluate
from yolo4sod.models.detector import Detector
from yolo4sod.runtime.distributed import gather, place_in_group
from yolo4sod.runtime.interruption import deferred_interruption
from yolo4sod.training.crops import TrainingCrops
from yolo4sod.training.loss import LOSS_TERMS
from yolo4sod.training.records import Records
from yolo4sod.training.run import LogRow, Run
from yolo4sod.training.splits import Splits
from yolo4sod.training.train_step import Teacher, TrainState

CHECKPOINT_INTERVAL_SECONDS = 180
LOG_INTERVAL_STEPS, MIN_LOG_ROWS = 50, 10


class Trainer:
    """Takes a run's steps. Under `torchrun`, only rank 0 writes files and reports."""

    def __init__(
        self,
        run: Run,
        model: Detector,
        teacher: Teacher,
        splits: Splits,
        device: torch.device,
    ) -> None:
        self.run, self.splits, self.device = run, splits, device
        self.rank, world_size = place_in_group()
        if run.batches_a_step % world_size:
            raise InputError(
                f"the run takes {run.batches_a_step} batches per step, "
                f"which is not divisible by {world_size} processes"
            )
        self.streams = range(self.rank, run.batches_a_step, world_size)
        self.crops = TrainingCrops(
            splits.training, run.recipe, run.seed, run.batches_a_step, device=device
        )
        self.state = TrainState(
            model,
            run.recipe,
            device,
            precision=run.precision,
            frozen=run.frozen,
            compiled=run.compiled,
            teacher=teacher,
        )
        self.teacher = teacher
        self.unlogged_terms: list[Tensor] = []  # still on the device

    def fit(self, output_directory: Path, progress: bool) -> Detector:
        """Takes the remaining steps. Returns the EMA model on the CPU, in evaluation mode."""
        run = self.run
        gather(torch.zeros(1))  # no rank may still be checking that output_directory is empty
        with ExitStack() as stack:
            records = None
            if self.rank == 0:
                records = stack.enter_context(closing(Records(output_directory, run, self.state)))
                if isinstance(self.teacher, Detector):
                    records.save_teacher(self.teacher)
                records.save()
                self.splits.save(output_directory)
            bar = tqdm(None, "training", run.total_steps, initial=run.step, disable=not progress)
            stack.enter_context(bar)
            # Several ranks could not agree on a last step, so they stop immediately.
            is_interrupted = (
                stack.enter_context(deferred_interruption())
                if not self.state.ddp
                else lambda: False
            )
            saved_at, was_decaying = time.monotonic(), run.is_decaying()
            for row in self._take_steps(bar):
                bar.total = run.total_steps
                bar.update()
                if records is None:
                    continue
                records.log(row)
                if run.is_decaying() and not was_decaying:
                    self._read_finite_terms()
                    records.save_before_decay()
                    was_decaying = True
                is_overdue = time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS
                is_stopping = is_interrupted() or run.step == run.total_steps
                if is_overdue or is_stopping or "AP" in row:
                    self._read_finite_terms()
                    records.save()
                    saved_at = time.monotonic()
                if is_stopping:
                    break
        return self.state.synchronize_ema().cpu().requires_grad_()

    def _take_steps(self, bar: tqdm) -> Iterator[LogRow]:
        """After each step, yields the row that it added to the log, or an empty one."""
        run = self.run
        validation_count = run.step * run.validations // run.total_steps
        while run.step < run.total_steps:
            started, progress = time.monotonic(), run.step / run.total_steps
            learning_rate = run.recipe.learning_rate_at(run.step, run.total_steps)
            if run.recipe.is_late(progress) and run.recipe.late_crop_scale > 1:
                self.state.freeze_batch_statistics()  # the batch is too small to estimate them
            batches = [self.crops.batch(run.step, progress, stream) for stream in self.streams]
            torch.manual_seed(hash((run.seed, self.rank, run.step)))  # for DropBlock and dropout
            self.unlogged_terms.append(self.state.train_step(batches, learning_rate))
            self._advance_schedule(time.monotonic() - started)
            is_last = run.step == run.total_steps
            self.state.update_ema(run.step, is_last)

            row: LogRow = {}
            is_validating = run.step * run.validations // run.total_steps > validation_count
            log_interval = min(LOG_INTERVAL_STEPS, math.ceil(run.total_steps / MIN_LOG_ROWS))
            if is_validating or is_last or len(self.unlogged_terms) >= log_interval:
                started = time.monotonic()
                means = self._read_finite_terms().mean(0).tolist()
                run.seconds += time.monotonic() - started
                self.unlogged_terms.clear()
                terms = dict(zip(LOSS_TERMS, means, strict=True))
                bar.set_postfix(terms, refresh=False)
                row = {"step": run.step, "seconds": round(run.seconds)}
                row |= {"learning_rate": learning_rate} | terms
                if is_validating:
                    validation_count = run.step * run.validations // run.total_steps
                    row |= self._validate(bar)
                run.log.append(row)
            yield row

    def _advance_schedule(self, step_seconds: float) -> None:
        """With a time budget, `total_steps` is extrapolated so that progress follows the clock."""
        run = self.run
        run.step += 1
        if run.time_budget is None:
            run.seconds += step_seconds
            return
        if run.step == 1:  # it includes compilation, so it predicts nothing about the others
            run.time_budget -= step_seconds
            estimate = run.total_steps if run.time_budget > 0 else 1
        else:
            run.seconds += step_seconds
            estimate = math.ceil(run.step * run.time_budget / run.seconds)
        run.total_steps = max(run.step, int(gather(torch.tensor([estimate]))[0]))

    def _read_finite_terms(self) -> Tensor:
        """Waits for the steps since the last log row, and raises if one of them diverged."""
        if not self.unlogged_terms:
            return torch.empty(0)
        terms = torch.stack(self.unlogged_terms).cpu()
        if len(diverged := terms.isnan().any(1).nonzero()):
            step = self.run.step - len(terms) + int(diverged[0]) + 1
            raise FloatingPointError(
                f"the loss or its gradient is not finite at step {step}; the last checkpoint "
                "is kept, and a new run from its weights at a lower learning_rate may help"
            )
        return terms

    def _validate(self, bar: tqdm) -> LogRow:
        if (validation := self.splits.validation) is None:
            return {}
        model, shown = self.state.synchronize_ema(), not bar.disable
        scores = evaluate(
            model, validation, distributed=True, progress=shown, device=self.device, backend="torch"
        )
        if shown:
            bar.write(f"step {self.run.step:,}: {scores.headline()}", file=sys.stderr)
        return {name: scores.overall[name] for name in ("AP50", "AP")}
