"""Starting worker processes and sharing work between them."""
