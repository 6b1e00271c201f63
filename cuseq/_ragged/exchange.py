"""To and from other libraries' layouts."""

from cuseq._ragged.arrow_lists import ArrowLists
from cuseq._ragged.awkward_lists import AwkwardLists
from cuseq._ragged.ids import Ids
from cuseq._ragged.torch_layouts import TorchLayouts


class Exchange(Ids, ArrowLists, AwkwardLists, TorchLayouts):
    pass
