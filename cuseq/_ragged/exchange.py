from cuseq._ragged.base import Base


class Exchange(Base):
    pass
