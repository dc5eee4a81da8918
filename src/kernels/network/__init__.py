"""Feed-forward networks: the products, activations, losses and optimisers, and the loops over batches."""
