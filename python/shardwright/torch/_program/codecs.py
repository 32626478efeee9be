"""Blocks of weights in a narrow type, by bitsandbytes and torchao. A row of `x` is a block.

`narrow` gives tensors with a row for each block; `widen` gets them back, in the types of `fields`.
"""

from typing import ClassVar

import torch
from torch import Tensor

from .kernel import is_fake

Fields = list[tuple[torch.dtype, int]]  # each one's type, and its elements in a block


class Codec:
    by_name: ClassVar[dict[str, type["Codec"]]] = {}

    def __init_subclass__(cls, names: str) -> None:
        Codec.by_name.update(dict.fromkeys(names.split(), cls))

    def __init__(self, name: str, block: int) -> None:
        self.name, self.block = name, block

    def fields(self) -> Fields:
        raise NotImplementedError

    def narrow(self, x: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        raise NotImplementedError


class Table(Codec, names="nf4 fp4"):
    def fields(self) -> Fields:
        return [(torch.uint8, self.block // 2), (torch.float32, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from bitsandbytes.functional import quantize_4bit

        codes, state = quantize_4bit(x, blocksize=self.block, quant_type=self.name)
        return [codes, state.absmax]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        from bitsandbytes.functional import QuantState, dequantize_4bit

        state = QuantState(fields[1].view(-1), out.shape, None, self.block, self.name, out.dtype)
        if out.is_cuda:  # nowhere else can it write in place
            dequantize_4bit(fields[0].view(-1, 1), state, out=out)
        else:
            out.copy_(dequantize_4bit(fields[0].view(-1, 1), state))


class Int8(Codec, names="int8"):
    def fields(self) -> Fields:
        return [(torch.int8, self.block), (torch.bfloat16, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from torchao.quantization import quant_primitives as ao

        x, block = x.float(), (1, self.block)
        scales, zeros = ao.choose_qparams_affine(x, ao.MappingType.SYMMETRIC, block, torch.int8)
        scales = scales.bfloat16()
        return [ao.quantize_affine(x, block, scales.float(), zeros, torch.int8), scales]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        from torchao.quantization.quant_primitives import dequantize_affine

        codes, scales = fields
        out.copy_(dequantize_affine(codes, (1, self.block), scales.float(), None, torch.int8))


class Int4(Codec, names="int4"):
    def fields(self) -> Fields:
        return [(torch.uint8, self.block // 2), (torch.bfloat16, 1), (torch.int16, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from torchao.prototype.mx_formats.kernels import pack_uint4
        from torchao.quantization import quant_primitives as ao

        x, block, codes = x.float(), (1, self.block), (torch.uint8, 0, 15)
        scales, zeros = ao.choose_qparams_affine(x, ao.MappingType.ASYMMETRIC, block, *codes)
        scales = scales.bfloat16()
        narrow = ao.quantize_affine(x, block, scales.float(), zeros, *codes)
        return [pack_uint4(narrow), scales, zeros.short()]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        from torchao.prototype.mx_formats.kernels import unpack_uint4
        from torchao.quantization.quant_primitives import dequantize_affine

        codes, scales, zeros = unpack_uint4(fields[0]), fields[1].float(), fields[2]
        out.copy_(dequantize_affine(codes, (1, self.block), scales, zeros, torch.uint8, 0, 15))


class Float8(Codec, names="fp8"):
    def fields(self) -> Fields:
        return [(torch.float8_e4m3fn, self.block), (torch.bfloat16, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from torchao.quantization import quant_primitives as ao

        least = torch.finfo(torch.float16).tiny  # or a block of zeros would be divided by zero
        scales = ao._choose_scale_float8(x.float(), [1, self.block], hp_value_lb=least).bfloat16()
        return [ao._quantize_affine_float8(x, scales.float()), scales]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        from torchao.quantization.quant_primitives import _dequantize_affine_float8

        out.copy_(_dequantize_affine_float8(fields[0], fields[1].float()))


class Float4(Codec, names=""):
    """Decoding every weight would take many passes, so torchao decodes each byte's two once."""

    pairs: Tensor | None = None

    def decode(self, out: Tensor, codes: Tensor) -> Tensor:
        from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, unpack_uint4

        if self.pairs is None or is_fake(self.pairs):
            every = torch.arange(256, device=out.device).to(torch.uint8)
            self.pairs = f4_unpacked_to_f32(unpack_uint4(every[:, None]))
        torch.index_select(self.pairs.to(out), 0, codes.flatten().int(), out=out.view(-1, 2))
        return out


class Mxfp4(Float4, names="mxfp4"):
    def fields(self) -> Fields:
        return [(torch.uint8, self.block // 2), (torch.float8_e8m0fnu, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from torchao.prototype.mx_formats.mx_tensor import to_mx

        return list(to_mx(x.float(), torch.float4_e2m1fn_x2, self.block))[::-1]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        self.decode(out, fields[0]).mul_(fields[1].to(out.dtype))


class Nvfp4(Float4, names="nvfp4"):
    # The tensor's own scale is fixed, so that a block needs no other. With it, a block's scale
    # reaches largest weights from 0.0015 to 42.
    SCALE = 2.0**-6

    def fields(self) -> Fields:
        return [(torch.uint8, self.block // 2), (torch.float8_e4m3fn, 1)]

    def narrow(self, x: Tensor) -> list[Tensor]:
        from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

        return list(nvfp4_quantize(x.float() / self.SCALE, self.block))[::-1]

    def widen(self, out: Tensor, *fields: Tensor) -> None:
        self.decode(out, fields[0]).mul_((fields[1].float() * self.SCALE).to(out.dtype))
