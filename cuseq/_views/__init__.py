"""The views of `Ragged`, `Batch`, `LoD` and `Plan`. Each class imports its view inside the method that returns it."""
