"""The recurrent modules. `calls` checks a call, and sends it to `on_kernels` or `on_pytorch`."""
