"""Swaps tokens for their neighbours in the table, which are mostly synonyms and translations."""

import torch
from torch import Tensor
from torch.nn import functional

from .crops import Batch

NEIGHBOURS = 8
# Below this cosine, a neighbour is a different word.
LEAST_LIKENESS = 0.38


class Synonyms:
    def __init__(self, table: Tensor) -> None:
        directions = functional.normalize(table - table.mean(dim=0))
        parts = [(rows @ directions.T).topk(NEIGHBOURS + 1) for rows in directions.split(1000)]
        likeness = torch.cat([part.values for part in parts])
        nearest = torch.cat([part.indices for part in parts])
        # The first column is the token itself.
        self.choices = torch.where(likeness >= LEAST_LIKENESS, nearest, nearest[:, :1])[:, 1:]

    def swap(self, batch: Batch, most: float) -> Tensor:
        """The batch's ids, with up to the share `most` of each row swapped."""
        ids = batch.ids
        is_swapped = batch.is_text & (torch.rand(ids.shape) < most * torch.rand(len(ids), 1))
        return torch.where(is_swapped, self.choices[ids, torch.randint(NEIGHBOURS, ids.shape)], ids)
