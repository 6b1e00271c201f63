from cuseq._ragged.base import Base


class Arithmetic(Base):
    pass
