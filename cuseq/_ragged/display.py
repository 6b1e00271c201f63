"""How a `Ragged` looks at a prompt and in a notebook. On a GPU, either costs one wait."""

from cuseq._layout import drawing
from cuseq._ragged.base import Base
from cuseq._ragged.preview import row_type, sequence_previews


class Display(Base):
    def __repr__(self) -> str:
        bars = drawing.text_bars(drawing.paths(self.lod.levels), self.lengths, sequence_previews(self.values, self.lod))
        return "\n".join([f"Ragged {self._about()}", *bars, f"  {drawing.saving(self.lengths)}"])

    def _repr_html_(self) -> str:
        previews = "values", sequence_previews(self.values, self.lod)
        return drawing.html_view("Ragged", self._about(), drawing.html_sequences(self.lod.levels, previews))

    def _about(self) -> str:
        return f"of {row_type(self.values)} on {self.device}: {drawing.summary(self.lod.levels)}"
