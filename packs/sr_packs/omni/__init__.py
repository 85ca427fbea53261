"""Omni: text, images and audio in one vector space. Upstream's family `multimodal_embedding`."""
