"""How the lake is kept: parts that are written once, and the ledger that names them."""
