"""Networks, each a plain module on N x C x H x W tensors."""
