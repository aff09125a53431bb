"""Images, data-set readers and the letterbox."""
