from torch import Tensor, nn


class DistanceHead(nn.Module):
    """Scores each class by the squared distance to its prototype."""

    def __init__(self, in_features: int, num_classes: int, sharpness: float) -> None:
        super().__init__()
        self.weight = nn.Linear(in_features, num_classes).weight
        self.sharpness = sharpness

    def forward(self, features: Tensor) -> Tensor:
        return -self.sharpness * (features[:, None] - self.weight).square().sum(-1)


def tanh_layer(input_shape: tuple[int, ...], width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_shape[0], width), nn.Tanh())
