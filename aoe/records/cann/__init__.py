"""Exchange with CANN's own bank: checking its files, importing them and writing them."""
