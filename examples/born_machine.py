"""Trains a Born machine, as a torch module, on images of bars and stripes, and samples from it.

The probability of an image x is ψ(x)² / Z, where ψ is a matrix product state with a site for each
pixel: Han, Wang, Fan, Wang and Zhang, Phys. Rev. X 8, 031012 (2018). A perfect model gives equal
probability to all the images, so its loss is the logarithm of their number.
"""

import itertools
import math

import torch
from command_line import Parser, figure, integer, positive, report
from torch.nn.functional import one_hot

import tnad

BATCH = -1  # the label of the images


class BornMachine(torch.nn.Module):
    def __init__(self, pixels, chi):
        super().__init__()
        bonds = [1, *[chi] * (pixels - 1), 1]
        self.cores = torch.nn.ParameterList(
            torch.eye(left, right)[:, None] + 0.02 * torch.randn(left, 2, right)
            for left, right in itertools.pairwise(bonds)
        )
        pixel, ket, bra = torch.arange(1, 3 * pixels + 4).reshape(3, -1).tolist()
        self.ket = [[ket[i], pixel[i], ket[i + 1]] for i in range(pixels)]
        self.bra = [[bra[i], pixel[i], bra[i + 1]] for i in range(pixels)]
        self.images = [[BATCH, pixel[i]] for i in range(pixels)]

    def forward(self, images):
        """ln of each image's probability."""
        pixels = one_hot(images, 2).float().unbind(1)
        amplitudes = log_of([*self.cores, *pixels], self.ket + self.images)
        return 2 * amplitudes - log_of([*self.cores, *self.cores], self.ket + self.bra)

    @torch.no_grad()
    def sample(self, count):
        """Draws each pixel given those before it, with the sum taken over those after it."""
        allowed = self.cores[0].new_ones(len(self.cores), count, 2)
        labels = self.ket + self.bra + self.images
        for pixel in allowed:
            weights = []
            for colour in torch.eye(2):
                pixel[:] = colour
                weights.append(log_of([*self.cores, *self.cores, *allowed], labels))
            pixel[:] = one_hot(torch.stack(weights, 1).softmax(1).multinomial(1)[:, 0], 2)
        return allowed.argmax(2).T


def log_of(tensors, labels):
    """ln |network|, however far out of float32's range it is."""
    mantissa, exponent = tnad.ncon(tensors, labels, hyper=True, strip_exponent=True)
    return mantissa.abs().log() + exponent * math.log(10)


def bars_and_stripes(side):
    """Every image whose rows, or whose columns, are each of one colour."""
    lines = torch.tensor(list(itertools.product((0, 1), repeat=side)))
    stripes = lines[:, :, None].expand(-1, side, side)
    return torch.cat([stripes, stripes.mT]).flatten(1).unique(dim=0)


def train(model, images, steps, rate):
    """The loss, which is the mean of −ln p, before each step of Adam."""
    optimizer = torch.optim.Adam(model.parameters(), rate, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = -model(images).mean()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def plot(excess, samples, side, file):
    drawing, (left, right) = figure(2)
    left.semilogy(excess)
    left.set(xlabel="step", ylabel="loss − its least value")
    tiles = samples[:36].reshape(6, 6, side, side).cpu().float()
    tiles = torch.nn.functional.pad(tiles, (1, 1, 1, 1), value=0.6)
    right.imshow(tiles.transpose(1, 2).reshape(6 * (side + 2), -1), cmap="gray")
    right.set(title="samples", xticks=[], yticks=[])
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.set_defaults(backend="torch")
    parser.add_argument("--side", type=integer(2, 8), default=4, help="of an image, in pixels")
    parser.add_argument("--chi", type=integer(1), default=24, help="the bond; 2**side can be exact")
    parser.add_argument("--steps", type=integer(1), default=400, help="of Adam")
    parser.add_argument("--rate", type=positive, default=0.02, help="Adam's first learning rate")
    options = parser.parse_args(args)
    if options.backend != "torch":
        parser.error("the model is a torch module, so the backend must be torch")

    torch.manual_seed(0)
    images = bars_and_stripes(options.side).to(options.device)
    model = BornMachine(options.side**2, options.chi).to(options.device)
    losses, least = train(model, images, options.steps, options.rate), math.log(len(images))
    report("loss", losses[-1], least, "least")
    samples = model.sample(1000)
    report("share of valid samples", (samples[:, None] == images).all(2).any(1).double().mean(), 1)
    if options.plot:
        plot([loss - least for loss in losses], samples, options.side, options.plot)


if __name__ == "__main__":
    main()
