"""The public functions: each checks its arguments once, unwraps them, calls `_ops` and wraps the result."""
