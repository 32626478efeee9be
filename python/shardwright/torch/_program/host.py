"""The host's memory, and copies to it and from it. Each direction has a stream of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor


class Copying(NamedTuple):
    result: Tensor
    done: Any  # an event; None where a copy ends at once
    source: Tensor  # its memory is in use until then


class Copy:
    """Starts and finishes as a Move does."""

    def __init__(self, host: "Host", is_outward: bool) -> None:
        self.host, self.is_outward = host, is_outward
        self.stream = torch.Stream(host.device) if host.pins else None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def start(self, x: Tensor) -> Copying:
        host = self.host
        if self.is_outward:
            y = host.empty(x.shape, x.dtype)
        else:
            y = torch.empty(x.shape, dtype=x.dtype, device=host.device)
        if not self.stream:
            return Copying(y if host.place.type == "meta" else y.copy_(x), None, x)
        # Kernels may still write the source, or read what had the result's memory.
        self.stream.wait_stream(torch.accelerator.current_stream())
        with self.stream:
            y.copy_(x, non_blocking=True)
        return Copying(y, self.stream.record_event(), x)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def finish(self, flight: Copying, host_reads: bool = True) -> Tensor:
        if flight.done and self.is_outward and host_reads:
            flight.done.synchronize()
        elif flight.done:
            torch.accelerator.current_stream().wait_event(flight.done)
        return flight.result

    def __call__(self, x: Tensor) -> Tensor:
        return self.finish(self.start(x))


class Host:
    """Among fake tensors the CPU stands for the device, and so the meta device for the host."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pins = device, device.type != "cpu"
        self.place = torch.device("meta" if isinstance(torch.empty(0), FakeTensor) else "cpu")
        self.offload, self.reload = Copy(self, True), Copy(self, False)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pinned, so that its copies do not block."""
        return torch.empty(shape, dtype=dtype, device=self.place, pin_memory=self.pins)
