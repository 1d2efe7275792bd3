"""Models as people write them, none of them a plain chain of linear layers."""

import torch
from torch import nn
from torch.nn import functional

CLASSES, WORDS = 5, 2000


class ResidualMLP(nn.Module):
    def __init__(self, width=64, norm=nn.LayerNorm, dropout=0.1):
        super().__init__()
        self.stem, self.head = nn.Linear(20, width), nn.Linear(width, CLASSES)
        self.blocks = nn.ModuleList(
            nn.Sequential(norm(width), nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
            for _ in range(2)
        )

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


class WideAndDeep(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(20, CLASSES)
        self.deep = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, CLASSES))

    def forward(self, x):
        return self.wide(x) + self.deep(x)


class MeanEmbedding(nn.Module):
    def __init__(self, words=WORDS, width=32):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, CLASSES)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).mean(1))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, 16), nn.Linear(64, CLASSES)
        self.cells = kind(16, 64, batch_first=True, **options)

    def forward(self, tokens):
        return self.head(self.cells(self.embedding(tokens))[0][:, -1])


class Transformer(nn.Module):
    def __init__(self, length, width=64, dropout=0.1):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, width), nn.Linear(width, CLASSES)
        self.positions = nn.Parameter(torch.zeros(length, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens) + self.positions).mean(1))


class TextCNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, 32), nn.Linear(96, CLASSES)
        self.filters = nn.ModuleList(nn.Conv1d(32, 32, width) for width in (3, 4, 5))
        self.dropout = nn.Dropout()

    def forward(self, tokens):
        x = self.embedding(tokens).transpose(1, 2)
        found = [each(x).relu().amax(2) for each in self.filters]
        return self.head(self.dropout(torch.cat(found, 1)))


class DropoutCNN(nn.Module):
    """For 1 x 28 x 28, with 10 and 20 channels and a `view`."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5)
        self.dropout = nn.Dropout2d()
        self.hidden, self.head = nn.Linear(320, 50), nn.Linear(50, CLASSES)

    def forward(self, x):
        x = functional.relu(functional.max_pool2d(self.first(x), 2))
        x = functional.relu(functional.max_pool2d(self.dropout(self.second(x)), 2))
        x = functional.relu(self.hidden(x.view(-1, 320)))
        return self.head(functional.dropout(x, training=self.training))


def _normalized(channels, units, stride=1):
    convolution = nn.Conv2d(channels, units, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(units), nn.ReLU(inplace=True))


def batch_norm_cnn():
    """For 3 x 32 x 32."""
    return nn.Sequential(
        *(_normalized(3, 12), nn.MaxPool2d(2), _normalized(12, 24), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(24 * 8 * 8, CLASSES)),
    )


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([_normalized(3, 16), _normalized(16, 32, stride=2)])
        self.blocks = nn.ModuleList(
            nn.Sequential(_normalized(width, width), _normalized(width, width)[:2])
            for width in (16, 32)
        )
        self.head = nn.Linear(32, CLASSES)

    def forward(self, x):
        for stage, block in zip(self.stages, self.blocks, strict=True):
            x = stage(x)
            x = (x + block(x)).relu()
        return self.head(x.mean((2, 3)))
