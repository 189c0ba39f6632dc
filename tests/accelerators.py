"""Finding the device that the tests were asked to run on."""

import pytest


def device_named(backend, name):
    """`name` is "cuda", "mps" or "simulated". A device that only jax lacks skips jax's tests."""
    if backend == "torch" and name == "simulated":
        import simulated_device

        from tnad._backends.torch import reverse

        # A real device's tensors are of the plain class.
        reverse._PLAIN_TYPES |= {simulated_device.Simulated}
        return simulated_device.DEVICE
    if backend == "torch":
        import torch

        return torch.empty(0, device=name).device
    import jax

    try:
        return jax.devices(name)[0]
    except RuntimeError:
        pytest.skip(f"jax has no {name} device")
