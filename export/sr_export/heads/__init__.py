"""Reading what a checkpoint's encoder is for: its task, labels, pooling, exits and later layers."""
