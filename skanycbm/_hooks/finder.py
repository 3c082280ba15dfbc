"""Finding a layer's axes and its padding, in the same way for recording and for editing."""

from dataclasses import dataclass

import torch

from skanycbm._hooks import layout
from skanycbm._hooks.hook import Hidden
from skanycbm._hooks.layout import RowLayout
from skanycbm._hooks.masks import Masks
from skanycbm._hooks.sites import Site


@dataclass(frozen=True)
class LayoutFinder:
    """`channel_axis` is the user's choice. A layer that is flattened needs none."""

    masks: Masks
    channel_axis: int | None
    flattens: bool

    def axes(self, site: Site, hidden: Hidden) -> RowLayout:
        """The layout of a tensor with more than one axis, without its padding."""
        tensor = hidden.tensor
        if hidden.real is not None or tensor.ndim == 2:
            return RowLayout(0, -1, None)
        turned = tensor.ndim == 3 and self.masks.n_rows in (None, tensor.shape[1])
        turned = turned and layout.is_sequence_first(site)
        axis = self.channel_axis or layout.declared_channel_axis(site.module)
        if axis is None:
            axis = -1 if self.flattens else layout.usual_channel_axis(site.name, tensor.shape)
        return RowLayout(int(turned), -1 if turned else axis, None)

    def fitting_mask(self, site: Site, hidden: Hidden, in_decoder: bool) -> torch.Tensor | None:
        """The mask that fits a layer of tokens, if one is known."""
        if hidden.real is not None or hidden.tensor.ndim != 3:
            return hidden.real
        shape = self.axes(site, hidden).positions(hidden.tensor).shape[:2]
        return self.masks.fitting(site, in_decoder, hidden.tensor, shape)

    def mask(self, site: Site, hidden: Hidden, in_decoder: bool) -> torch.Tensor | None:
        """That or else the user's own, which is an error later if it marks padding."""
        mask = self.fitting_mask(site, hidden, in_decoder)
        return self.masks.users(in_decoder, site) if mask is None else mask

    def may_change(self, site: Site, hidden: Hidden, in_decoder: bool) -> bool:
        """An embedding runs before the module that is told of its padding."""
        if not self.masks.takers or hidden.tensor.ndim != 3 or hidden.real is not None:
            return False
        return self.masks.awaits(site) or self.fitting_mask(site, hidden, in_decoder) is None
