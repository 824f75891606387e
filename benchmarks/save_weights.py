"""Run with PyTorch: LAYERS FIRST [NEXT]. In NEXT, a tenth of the tensors have changed."""

import sys

import torch
from torch import nn

layers, first, *later = sys.argv[1:]
torch.manual_seed(0)
# Tensors from 3 KB to 25 MB, and 28 MB to a layer.
model = nn.Sequential(
    nn.Embedding(8192, 768),
    *(nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(int(layers))),
)
with torch.no_grad():
    for tensor in model.parameters():
        tensor.normal_(0, 0.02)
    torch.save({"step": 900, "model": model.state_dict()}, first)
    # Spread over the sizes, so that they are about a tenth of the bytes too.
    for tensor in sorted(model.parameters(), key=torch.numel)[5::10]:
        tensor.add_(torch.randn_like(tensor), alpha=0.001)
    for name in later:
        torch.save({"step": 1000, "model": model.state_dict()}, name)
