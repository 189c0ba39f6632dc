"""Finding the device that the tests were asked to run on."""

import pytest


def device_named(backend, name, needs_doubles=False):
    """`name` is "cuda", "mps" or "simulated". A device that only jax lacks skips jax's tests."""
    import jax
    import torch

    if name == "mps" and needs_doubles:
        pytest.skip("it has no double precision")
    if backend == "torch" and name == "simulated":
        if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
            pytest.skip("this torch cannot simulate a device")
        import simulated_device

        from tnad._backends.torch import reverse

        # A real device's tensors are of the plain class.
        reverse._PLAIN_TYPES |= {simulated_device.Simulated}
        simulated_device.State.has_doubles = needs_doubles
        return simulated_device.DEVICE
    if backend == "torch":
        return torch.empty(0, device=name).device
    try:
        return jax.devices(name)[0]
    except RuntimeError:
        pytest.skip(f"jax has no {name} device")
