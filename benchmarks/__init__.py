"""cuseq beside its peers: `python -m benchmarks [SUITE...] [--quick]`. See `harness` for how to write a suite."""
