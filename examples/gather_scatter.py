"""Gather rows from an array with a minibatch axis, update them, and scatter them back."""

import tnad
import tnad.numpy as tnp


def square_rows(a, rows):
    block = tnad.gather(a, rows, axis=1).reshape(1, 1, len(rows), 4)
    # The extra axis of size 1 cannot change the meaning, so scatter accepts it.
    return tnad.scatter(a, rows, block**2, axis=1)


if __name__ == "__main__":
    a, rows = tnp.arange(16.0).reshape(1, 4, 4), [2, 0, 3, 1]
    print("first row:", tnad.to_numpy(square_rows(a, rows))[0, 0])
    gradient = tnad.grad(lambda a: tnp.sum(square_rows(a, rows)))(a)
    print("its gradient:", tnad.to_numpy(gradient)[0, 0])
