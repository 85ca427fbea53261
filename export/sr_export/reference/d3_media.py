"""d3's images and videos through Transformers' image processor, vision tower and position rule.

Transformers' video processor needs torchvision, so frames go through its image processor and are then paired.
Each image is encoded once for all questions, which is as cheap as the reference can be.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

_START = "<|vision_start|>"
_END = "<|vision_end|>"


class Media:
    """One request's images and videos: their placeholder text, and the features that replace it."""

    def __init__(
        self,
        model: Any,
        directory: Path,
        images: Sequence[Image.Image],
        videos: Sequence[Sequence[Image.Image]],
        times: Sequence[Sequence[float]],
    ) -> None:
        self._model = model
        self._directory = directory
        self.markup = ""
        self._features: list[torch.Tensor] = []
        self._grids: dict[str, list[list[int]]] = {"image": [], "video": []}
        for image in images:
            patches, grid = self._extract_patches([image], 65_536, 1_638_400)
            self.markup += _START + "<|image_pad|>" * self._encode("image", patches, grid) + _END
        for frames, seconds in zip(videos, times, strict=True):
            self._add_video([*frames, frames[-1]], [*seconds, seconds[-1]], pairs=(len(frames) + 1) // 2)

    def embed(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A batch's embeddings and positions."""
        embeddings = self._model.get_input_embeddings()(ids)
        if not self._features:
            return embeddings, None
        token_types = torch.zeros_like(ids)  # Transformers numbers text 0, images 1 and videos 2.
        token_types[ids == self._model.config.image_token_id] = 1
        token_types[ids == self._model.config.video_token_id] = 2
        embeddings[token_types > 0] = torch.cat(self._features * len(ids))
        grids = {f"{key}_grid_thw": torch.tensor(grids * len(ids)) for key, grids in self._grids.items() if grids}
        return embeddings, self._model.get_rope_index(ids, token_types, attention_mask=mask, **grids)[0]

    def _add_video(self, frames: Sequence[Image.Image], seconds: Sequence[float], pairs: int) -> None:
        stills, (_, rows, columns) = self._extract_patches(frames[: 2 * pairs], 4096 // (2 * pairs), 200_704)
        # A still fills both of a patch's frames; take one of them from each frame of a pair.
        patches = stills.view(pairs, 2, rows * columns, 3, 2, -1)[:, :, :, :, 0].permute(0, 2, 3, 1, 4)
        tokens = self._encode("video", patches.flatten(2).flatten(0, 1), [pairs, rows, columns])
        pads = "<|video_pad|>" * (tokens // pairs)
        timestamps = [(seconds[2 * pair] + seconds[2 * pair + 1]) / 2 for pair in range(pairs)]
        self.markup += _START + "".join(f"<{time:.1f} seconds>{_START}{pads}{_END}" for time in timestamps) + _END

    def _extract_patches(
        self, images: Sequence[Image.Image], min_pixels: int, max_pixels: int
    ) -> tuple[torch.Tensor, list[int]]:
        tower = self._model.config.vision_config
        processor = Qwen2VLImageProcessorPil.from_pretrained(
            self._directory,
            size={"shortest_edge": min_pixels, "longest_edge": max_pixels},
            patch_size=tower.patch_size,
            merge_size=tower.spatial_merge_size,
        )
        batch = processor(list(images), return_tensors="pt")
        return batch.pixel_values, batch.image_grid_thw[0].tolist()

    def _encode(self, modality: str, patches: torch.Tensor, grid: list[int]) -> int:
        self._grids[modality].append(grid)
        self._features.append(self._model.visual(patches, grid_thw=torch.tensor([grid])).pooler_output)
        return len(self._features[-1])
