"""To and from other libraries' layouts."""

from cuseq._ragged.ids import Ids


class Exchange(Ids):
    pass
