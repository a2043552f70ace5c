"""Measures of how alike two pictures are, on N x C x H x W tensors of range 1."""
