"""One folder an operation, on flat arrays and a `LoD`: `cpu.py` beside `gpu.py`. Arguments arrive checked."""
