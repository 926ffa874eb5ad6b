"""PyTorch's side of pytorch_spec.lua: torch_modules.py FOLDER

Runs FOLDER/x.safetensors through Net twice, and writes both outputs to y.safetensors: with the weights in
ours.safetensors, and with random ones, which it writes to theirs.safetensors in half precision."""
import sys

import torch
from safetensors.torch import load_file, save_file
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 6)
        self.image = nn.Sequential(nn.Conv2d(1, 2, (3, 5), padding=(1, 2)), nn.Conv2d(2, 4, 3, (1, 2), 1))
        self.conv = nn.Conv1d(12, 8, 3, dilation=2, padding=2, bias=False)
        self.norm = nn.BatchNorm1d(8)
        self.depthwise = nn.Conv1d(8, 8, 5, groups=8, padding=2)
        self.lstm = nn.LSTM(8, 5, 2, bidirectional=True, proj_size=3, batch_first=True)
        self.gru = nn.GRU(6, 4, bidirectional=True, batch_first=True)
        self.block = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True)
        self.q, self.k, self.v = (nn.Linear(8, 3) for _ in range(3))
        self.gain = nn.Parameter(torch.ones(3))

    def forward(self, tokens):
        x = self.image(self.embedding(tokens)[:, None]).transpose(1, 2).flatten(2)
        x = self.depthwise(self.norm(self.conv(x.mT))).mT
        x = self.block(self.gru(self.lstm(x)[0])[0])
        return nn.functional.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x)) * self.gain + x[..., :3]


folder, net = sys.argv[1], Net().eval().requires_grad_(False)
tokens = load_file(f"{folder}/x.safetensors")["x"].T.long()
net.load_state_dict(load_file(f"{folder}/ours.safetensors"))
outputs = {"ours": net(tokens)[0]}

torch.manual_seed(1)
for name, tensor in net.state_dict().items():
    if tensor.is_floating_point():
        tensor.copy_((torch.rand(tensor.shape) + (0.5 if name.endswith("_var") else -0.5)).half())
outputs["theirs"] = net(tokens)[0]
save_file(outputs, f"{folder}/y.safetensors")
save_file(net.half().state_dict(), f"{folder}/theirs.safetensors")
