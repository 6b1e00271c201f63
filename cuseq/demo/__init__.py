"""A Chinese word and part-of-speech tagger built from cuseq's public names: `python -m cuseq.demo [FILE]`."""
