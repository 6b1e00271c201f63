from cuseq._ragged.base import Base


class Display(Base):
    pass
