"""What torch.save writes, read with no torch installed."""
