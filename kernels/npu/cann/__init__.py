"""CANN's MatMulV3: the keys and tilings of its bank, and what they mean on the simulated chip."""
