"""Decodes the rotated surface code under bit flips, and measures how often decoding fails.

Each qubit is a label, whose value says whether it flipped. Each check forbids the parity that was
not measured. With `semiring="log"` the network adds up the errors of each logical class, which is
the optimal decoder. With "max-plus" it finds the likeliest single error, as matching does.
Their known thresholds are near 10.9% and 10.3%.
"""

import numpy as np
from command_line import Parser, figure, integer, report

import tnad

DECODERS = {"log": "Likeliest class", "max-plus": "Likeliest error"}


def checks_of(distance):
    """The qubits of each Z check. The parity of the top row is the logical class."""
    qubits, corners = np.arange(distance**2).reshape(distance, -1), range(-1, distance)
    faces = [(r, c) for r in range(distance - 1) for c in corners if (r + c) % 2 == 0]
    return [qubits[r : r + 2, max(c, 0) : c + 2].ravel() for r, c in faces]


def with_parity(count):
    """For each parity, a tensor on so many qubits that forbids the other."""
    parities = np.indices((2,) * (1 + count)).sum(0) % 2
    return np.where(parities == 0, 0.0, -np.inf)


def class_scores(priors, syndromes, distance, semiring):
    """For each syndrome and class, a log-probability: of all its errors, or of its likeliest."""
    checks, shot, logical = checks_of(distance), -1, -2
    tensors = [with_parity(len(x))[bits] for x, bits in zip(checks, syndromes.T, strict=True)]
    labels = [[shot, *(1 + x)] for x in checks]
    tensors += [with_parity(distance), *priors]
    labels += [[logical, *range(1, distance + 1)], *([1 + q] for q in range(distance**2))]
    return tnad.ncon(tensors, labels, hyper=True, semiring=semiring)


def syndromes_of(errors, distance):
    return np.stack([errors[:, x].sum(1) % 2 for x in checks_of(distance)], 1)


def priors_of(noise, distance):
    return np.tile(np.log([1 - noise, noise]), (distance**2, 1))


def failures(errors, noise, distance, semiring):
    """For each error, 1 if the decoder prefers the wrong class, and 1/2 if it must guess."""
    priors, syndromes = priors_of(noise, distance), syndromes_of(errors, distance)
    even, odd = tnad.to_numpy(class_scores(priors, syndromes, distance, semiring)).T
    margins = np.where(errors[:, :distance].sum(1) % 2, odd - even, even - odd)
    return np.where(abs(margins) < 1e-9, 0.5, margins < 0)


def likeliest_error(syndrome, noise, distance):
    """The gradient of the best score marks the entry of each prior that the best error takes."""

    def best(priors):
        scores = class_scores(priors, syndrome[None], distance, "max-plus")[0]
        return scores[np.argmax(tnad.to_numpy(scores))]

    return tnad.to_numpy(tnad.grad(best)(priors_of(noise, distance)))[:, 1].astype(int)


def check(noise=0.1):
    """At distance 3, all 512 errors can be listed, and sorted by syndrome and class."""
    errors = np.arange(512)[:, None] >> np.arange(9) & 1
    chances = np.where(errors, noise, 1 - noise).prod(1)
    table = np.zeros((2,) * 5)
    np.add.at(table, (errors[:, :3].sum(1) % 2, *syndromes_of(errors, 3).T), chances)
    found = chances @ failures(errors, noise, 3, "log")
    report(f"failures, d = 3, p = {noise}", found, table.min(0).sum())


def plot(noises, rates, file):
    drawing, panels = figure(2)
    for panel, (semiring, title), threshold in zip(
        panels, DECODERS.items(), (0.109, 0.103), strict=True
    ):
        for distance, found in rates[semiring].items():
            panel.plot(noises, found, "o-", markersize=3, label=f"d = {distance}")
        panel.axvline(threshold, color="k", linestyle=":", linewidth=1, label="threshold")
        panel.set(xlabel="probability of a flip", title=f'{title}: "{semiring}"', ylim=(0, 0.3))
    panels[0].set(ylabel="failure rate")
    panels[0].legend(fontsize="small")
    drawing.savefig(file)


def main(args=None):
    parser = Parser(__doc__)
    parser.add_argument("--distance", type=integer(3, 15), default=9, help="the largest")
    parser.add_argument("--shots", type=integer(1), default=10_000, help="errors at each noise")
    parser.add_argument("--seed", type=integer(0), default=0, help="of the errors")
    options = parser.parse_args(args)
    check()

    rng, noises = np.random.default_rng(options.seed), np.linspace(0.05, 0.14, 7)
    rates = {semiring: {} for semiring in DECODERS}
    print(f"\n{'failure rate at p =':24}", *(f"{p:6.3f}" for p in noises))
    for distance in range(3, options.distance + 1, 2):
        draws = rng.random((options.shots, distance**2))
        for semiring, title in DECODERS.items():
            found = [failures(draws < p, p, distance, semiring).mean() for p in noises]
            rates[semiring][distance] = found
            print(f"{f'{title}, d = {distance}':24}", *(f"{x:6.4f}" for x in found), flush=True)

    error = draws[:1] < 0.1
    guess = likeliest_error(syndromes_of(error, distance)[0], 0.1, distance)
    left = syndromes_of(error ^ guess, distance).sum()
    print(f"\n{error.sum()} flips are corrected by {guess.sum()}, which leave {left} checks odd")
    if options.plot:
        plot(noises, rates, options.plot)


if __name__ == "__main__":
    main()
