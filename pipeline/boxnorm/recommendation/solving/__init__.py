"""The randomized SVD of the normalised clicks, and the prox step on its spectrum."""
