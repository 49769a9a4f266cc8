"""The baseline for volumetric attention: the direct formula for two sources, in plain PyTorch."""

import torch
from torch import nn


class DirectVolumetricAttention(nn.Module):
    """A closed-form 3x3 determinant, with the query-key products broadcast over [T_q, T_k, head width]."""

    def __init__(self, width: int, heads: int, beta: float = 1.5) -> None:
        super().__init__()
        self.heads, self.beta = heads, beta
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.keys, self.values, self.gates = (nn.ModuleList(nn.Linear(width, width) for _ in "12") for _ in "kvg")

    def forward(self, x: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        def split(y: torch.Tensor) -> torch.Tensor:
            return y.unflatten(-1, (self.heads, -1)).transpose(1, 2)

        q = split(self.query(x)).unsqueeze(3)
        q = q * q.shape[-1] ** -0.5
        a, b = (split(key(source)).unsqueeze(2) for key, source in zip(self.keys, (first, second), strict=True))
        qq, qa, qb, aa, ab, bb = ((u * v).sum(-1) for u, v in ((q, q), (q, a), (q, b), (a, a), (a, b), (b, b)))
        det = qq * (aa * bb - ab * ab) - qa * (qa * bb - ab * qb) + qb * (qa * ab - aa * qb)
        weights = (qa + qb - self.beta * det.clamp(min=1e-8).sqrt()).softmax(-1)
        gated = [
            gate(x).sigmoid() * (weights @ split(value(source))).transpose(1, 2).flatten(2)
            for gate, value, source in zip(self.gates, self.values, (first, second), strict=True)
        ]
        return self.output((gated[0] + gated[1]) / 2)


class DirectGRAMformer(nn.Module):
    """The encoder around that attention, with our read-out and no positions. For inference only."""

    def __init__(self, widths: list[int], width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.stems = nn.ModuleList(nn.Linear(size, width, bias=False) for size in widths)
        self.attentions = nn.ModuleList(DirectVolumetricAttention(width, heads) for _ in range(depth))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth + 1))
        self.feeds = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
            for _ in range(depth)
        )
        self.residual = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.output = nn.Linear(width, 1)

    def forward(self, *streams: torch.Tensor) -> torch.Tensor:
        x, *sources = (stem(s) * stem.out_features**0.5 for stem, s in zip(self.stems, streams, strict=True))
        for attention, norm, feed in zip(self.attentions, self.norms, self.feeds, strict=False):
            x = x + attention(norm(x), *map(norm, sources))
            x = x + feed(x)
        fused = self.norms[-1](x)[:, -1]
        return self.output(fused + self.residual(fused))
