"""What Transformers' image and video processors share: how 8-bit pixels become a tower's input."""

from typing import Annotated

import msgspec

from sr_export.checkpoint.schema import require

# Pillow's numbers for its filters.
BILINEAR = 2
BICUBIC = 3

Channels = tuple[float, float, float]


class PixelConfig(msgspec.Struct, kw_only=True):
    """`do_convert_rgb` has no effect, since images are RGB before a processor sees them."""

    do_resize: bool | None = True
    resample: int | None = BICUBIC
    do_center_crop: bool | None = None
    do_pad: bool | None = None
    do_rescale: bool | None = True
    rescale_factor: Annotated[float, msgspec.Meta(gt=0)] = 1 / 255
    do_normalize: bool | None = True
    image_mean: Channels | float = 0.5
    image_std: Channels | float = 0.5

    def check_settings(self, component: str, *filters: int) -> None:
        require(f"{component}'s do_resize", self.do_resize, True)
        require(f"{component}'s resample", self.resample, *filters)
        require(f"{component}'s do_center_crop", self.do_center_crop, False, None)
        require(f"{component}'s do_pad", self.do_pad, False, None)

    @property
    def mean(self) -> Channels:
        return self._fold_rescaling(self.image_mean if self.do_normalize else 0.0)

    @property
    def std(self) -> Channels:
        return self._fold_rescaling(self.image_std if self.do_normalize else 1.0)

    def _fold_rescaling(self, value: Channels | float) -> Channels:
        """A pack always divides by 255, so any other rescaling goes into its mean and deviation."""
        max_pixel_value = 255 * self.rescale_factor if self.do_rescale else 255
        red, green, blue = value if isinstance(value, tuple) else [value] * 3
        return red / max_pixel_value, green / max_pixel_value, blue / max_pixel_value
