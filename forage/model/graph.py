"""A fine-tuned network as ONNX, so that mapping needs onnxruntime and not PyTorch."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.errors import ModelError

STEP_PX = 32
"""A network's coarsest cells. Its input is a whole number of them."""
NEUTRAL = (124, 116, 104)
"""The colour that stands for no data, in training and in mapping: ImageNet's mean."""

_opening = Lock()


@dataclass(frozen=True)
class Graph:
    """From (1, 3, height, width) bytes to a flower logit and a logit a species at each pixel."""

    onnx: bytes = field(repr=False)
    species_count: int

    def logits(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(1 + species, height, width), from a (3, height, width) picture of any size."""
        height, width = valid.shape
        padded = np.empty((1, 3, height + -height % STEP_PX, width + -width % STEP_PX), np.uint8)
        padded[0] = np.reshape(NEUTRAL, (3, 1, 1))
        np.copyto(padded[0, :, :height, :width], rgb, where=valid)
        runtime = _runtime()
        try:
            with _opening:
                session = _session(runtime, self.onnx)
            (found,) = session.run(None, {"rgb": padded})
            if found.shape != (1, 1 + self.species_count, *padded.shape[2:]) or not np.isfinite(found.sum()):
                raise ValueError("its answer has the wrong shape, or isn't finite")
        except MemoryError:
            raise
        except Exception as error:  # onnxruntime's errors have no root of their own.
            raise ModelError(
                f"The model's network doesn't run ({error}). Copy the model again, or upgrade onnxruntime."
            ) from error
        return found[0, :, :height, :width]


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its official builds report to Microsoft otherwise.
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError("A deep model needs onnxruntime. Install it: pip install onnxruntime") from error
    return onnxruntime


@lru_cache(maxsize=2)
def _session(runtime: Any, onnx: bytes) -> Any:
    """One for each process, since every block that reaches a Dask worker brings its own copy of the graph."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # Blocks are what runs in parallel.
    # Pieces differ in size, and these two would keep memory for each size.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    return runtime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
